// Checks a model that is too large for `npm test`: its greedy tokens in f32, and then a tool loop through `stator up`.
//   npx tsx test/model/real-weights.ts MODEL [--python PATH] [--thinks]
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { availableParallelism } from "node:os";
import { fileURLToPath } from "node:url";
import { Command } from "commander";
import OpenAI from "openai";
import { OnnxRunner } from "../../src/engine/onnx/cpu/onnx-runner.js";
import { Scheduler } from "../../src/engine/scheduler/scheduler.js";
import { prepareOnnxModel } from "../../src/worker/engines/onnx.js";
import { postJson } from "../support/requests.js";
import { engineRequest, GREEDY } from "../support/sim-scheduler.js";
import { killAll, StatorProcess } from "../support/stator-process.js";

const SCRIPT = fileURLToPath(new URL("../fixtures/reference/make_reference.py", import.meta.url));
const START_MS = 1_800_000;
const WEATHER = {
  name: "get_weather",
  description: "Gives the current weather in a city.",
  parameters: { type: "object", properties: { city: { type: "string" } }, required: ["city"] },
};

const command = new Command()
  .argument("<model>", "a hub id or a folder")
  .option("--python <path>", "a Python with torch and transformers, to compare greedy tokens with")
  .option("--thinks", "expect reasoning before an answer")
  .parse();
const [model] = command.args;
const { python, thinks } = command.opts();

async function checkGreedy(cases) {
  const { converted } = await prepareOnnxModel({ model, precision: "f32" });
  const cache = { blockSize: 16, blockCount: 256 };
  const setup = { cache, threads: availableParallelism(), spin: true, maxSequences: cases.length };
  const runner = new OnnxRunner({ ...setup, model: converted, sampledVocabSize: converted.architecture.vocabSize });
  const scheduler = new Scheduler(runner, { contextLength: 4096, maxSequences: cases.length, prefillChunkTokens: 128 });
  for (const [id, { prompt, expected }] of cases.entries()) {
    scheduler.add(id, { ...engineRequest(prompt, expected.length), sampling: GREEDY });
  }
  const answers = cases.map(() => []);
  while (!scheduler.idle) {
    for (const { id, tokens } of scheduler.commit(await runner.step(scheduler.plan()))) answers[id].push(...tokens);
  }
  await runner.close();
  assert.deepEqual(
    answers,
    cases.map(({ expected }) => expected),
  );
  console.log(`All ${answers.flat().length} greedy tokens equal those of transformers.`);
}

async function checkServed(url, cases) {
  for (const { messages, prompt } of cases) {
    assert.deepEqual((await (await postJson(`${url}/tokenize`, { messages })).json()).tokens, prompt);
  }
  const client = new OpenAI({ baseURL: `${url}/v1`, apiKey: "unused" });
  const ask = async (messages, fields) => {
    const { choices } = await client.chat.completions.create({
      model,
      messages,
      temperature: 0,
      max_tokens: 1024,
      ...fields,
    });
    console.log(JSON.stringify(choices[0].message));
    return choices[0].message;
  };
  const withTool = { tools: [{ type: "function", function: WEATHER }], reasoning_effort: "none" };
  const messages = [{ role: "user", content: "What is the weather in Oslo right now?" }];
  const calling = await ask(messages, withTool);
  const [{ id, function: call }] = calling.tool_calls;
  assert.deepEqual([call.name, JSON.parse(call.arguments)], [WEATHER.name, { city: "Oslo" }]);
  const result = { role: "tool", tool_call_id: id, content: '{"celsius": 17, "sky": "clear"}' };
  assert.match((await ask([...messages, calling, result], withTool)).content, /17/);
  if (!thinks) return;
  const { reasoning_content, content } = await ask([{ role: "user", content: "What is 7 times 8?" }]);
  assert.ok(reasoning_content.length > 0 && content.includes("56") && !content.includes("think>"));
}

const cases = python ? JSON.parse(execFileSync(python, [SCRIPT, model], { encoding: "utf8" })) : [];
if (python) await checkGreedy(cases);
try {
  const up = new StatorProcess(["up", "--model", model, "--port=0", "--mesh-port=0"]);
  await checkServed((await up.waitFor(/Stator is ready: .* at (\S+)/, START_MS))[1], cases);
  await up.kill("SIGTERM");
  console.log("The model completes a tool loop.");
} finally {
  await killAll();
}
