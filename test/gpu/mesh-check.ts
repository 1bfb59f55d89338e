import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { events, postJson } from "../support/requests.js";
import { killAll, meshOf, readyWorkers, spawnGateway, spawnWorker } from "../support/stator-process.js";

const TEXT = readFileSync(new URL("../../LICENSE", import.meta.url), "utf8").replace(/\s+/g, " ");
const MOST_LOGPROB_ERROR = 0.3;

/** With real processes: a GPU prefills for a CPU and a GPU worker, and another serves from a CPU's blocks and dies. */
export async function checkMesh({ model, device, precision }) {
  try {
    const gateway = await spawnGateway();
    const shared = ["--model", model, "--precision", precision, "--join", gateway.meshAddress];
    const start = (...flags) => spawnWorker([...shared, "--kv-cache-tokens=4096", "--prefix-pull=always", ...flags]);
    const [prefill, first, second, whole] = await Promise.all([
      start("--role=prefill", "--device", device),
      start("--role=decode"),
      start("--role=decode", "--device", device),
      start("--device", device),
    ]);
    const until = async (count) => {
      for (let tries = 0; (await readyWorkers(gateway)).length !== count; tries++) {
        assert.ok(tries < 600, `the mesh never had ${count} workers`);
        await sleep(50);
      }
    };
    const post = async (path, { id }, fields) => {
      const body = JSON.stringify({ worker_id: id, ...fields });
      const headers = { "content-type": "application/json" };
      const answer = await (await fetch(`${gateway.url}/v1/${path}`, { method: "POST", headers, body })).json();
      assert.ok(answer.choices, JSON.stringify(answer));
      return answer.choices[0];
    };
    const greedy = { max_tokens: 8, temperature: 0, ignore_eos: true, logprobs: 5 };
    const ask = (worker, prompt, fields = {}) => post("completions", worker, { prompt, ...greedy, ...fields });
    const statsOf = async ({ id }) => (await meshOf(gateway)).instances.find((each) => each.id === id).stats;
    const errors = [];
    const compare = (actual, expected) => {
      const [own, theirs] = [actual, expected].map(({ logprobs }) => logprobs.token_logprobs[0]);
      errors.push(Math.abs(own - theirs));
      assert.ok(errors.at(-1) < MOST_LOGPROB_ERROR, `the first logprob is ${own}, and ${theirs} on the CPU`);
      return actual.text === expected.text;
    };

    await until(4);
    const prompts = [TEXT.slice(0, 400), TEXT.slice(400, 2000)];
    const remote = [await ask(first, prompts[0]), await ask(second, prompts[1])];
    const decoders = [await statsOf(first), await statsOf(second)];
    for (const { remotePrefills, pulledBlocks, computedPromptTokens } of decoders) {
      assert.ok(remotePrefills === 1 && pulledBlocks > 0 && computedPromptTokens <= 16, JSON.stringify(decoders));
    }
    const { sentBlocks } = await statsOf(prefill);
    assert.deepEqual(await prefill.kill("SIGTERM"), { code: 0, signal: null }, prefill.output);
    await until(3);

    const salted = { cache_salt: "computed on the CPU" };
    const local = [await ask(first, prompts[0], salted), await ask(first, prompts[1], salted)];
    const sameTexts = remote.map((answer, index) => compare(answer, local[index]));
    sameTexts.push(compare(await ask(whole, prompts[0], salted), local[0]));
    const { pulledBlocks } = await statsOf(whole);
    assert.ok(pulledBlocks > 0, "the GPU worker pulled nothing");

    const scored = await ask(whole, prompts[1], { echo: true, max_tokens: 0 });
    assert.ok(scored.logprobs.token_logprobs.slice(1).every((logprob) => logprob <= 0));
    const seeded = { temperature: 1, seed: 3, logprobs: undefined };
    assert.equal((await ask(whole, "Once", seeded)).text, (await ask(whole, "Once", seeded)).text);
    const schema = { type: "object", properties: { yes: { type: "boolean" } }, required: ["yes"] };
    const { message } = await post("chat/completions", whole, {
      messages: [{ role: "user", content: "Is it?" }],
      max_tokens: 200,
      response_format: {
        type: "json_schema",
        json_schema: { name: "a", schema: { ...schema, additionalProperties: false } },
      },
    });
    assert.equal(typeof JSON.parse(message.content).yes, "boolean");

    // Without logprobs each step is launched before the last has ended.
    const long = { max_tokens: 300, logprobs: undefined };
    const undisturbed = await ask(whole, "Once", long);
    assert.equal(undisturbed.text, (await ask(whole, "Once", { ...long, logprobs: 0 })).text);

    const byOthers = async () =>
      (await statsOf(first)).computedPromptTokens + (await statsOf(second)).computedPromptTokens;
    const before = await byOthers();
    const stream = { stream: true, stream_options: { include_usage: true } };
    const fields = { ...greedy, ...long, prompt: "Once", max_tokens: 600, worker_id: whole.id, ...stream };
    const chunks = [];
    for await (const chunk of events(await postJson(`${gateway.url}/v1/completions`, fields))) {
      if (chunks.push(chunk) === 10) whole.child.kill("SIGKILL");
    }
    assert.equal(chunks.at(-1).usage.completion_tokens, 600);
    for (let tries = 0; (await byOthers()) === before; tries++) {
      assert.ok(tries < 100, "the answer had ended before its worker was killed");
      await sleep(50);
    }
    const text = chunks.map(({ choices }) => choices[0]?.text ?? "").join("");
    const survived = { recomputedTokens: (await byOthers()) - before, sameStart: text.startsWith(undisturbed.text) };
    const largestLogprobError = Math.max(...errors);
    return { sentByGpu: sentBlocks, pulledByGpu: pulledBlocks, sameTexts, largestLogprobError, survived };
  } finally {
    await killAll();
  }
}
