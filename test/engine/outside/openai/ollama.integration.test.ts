import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { openCheckpoint } from "../../../../src/model/checkpoint.js";
import { checkListed, failuresOf } from "../../../conformance/support/conformance.js";
import { freePorts } from "../../../support/consul.js";
import { ggufOf } from "../../../support/gguf.js";
import { LocalMesh } from "../../../support/local-mesh.js";
import { findProgram, lacks } from "../../../support/programs.js";
import { EMBEDDER } from "../../../support/scripted-rows.js";
import { MODEL, runStator, StatorProcess } from "../../../support/stator-process.js";

/** Ollama takes tools only if the template names them. */
const TEMPLATE = `{{ if .Tools }}<|im_start|>system
You can call: {{ range .Tools }}{{ . }}{{ end }}<|im_end|>
{{ end }}{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}{{ range .ToolCalls }}<tool_call>{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}</tool_call>{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
`;
const CITY = { type: "object", properties: { city: { enum: ["Paris"] } }, required: ["city"] };
const QUESTION = [{ role: "user", content: "What is the capital of France?" }];

describe.skipIf(lacks("ollama"))("a real Ollama", () => {
  const mesh = new LocalMesh();
  const home = mkdtempSync(join(tmpdir(), "stator-ollama-"));
  let [server, workers, openai, anthropic] = [];

  beforeAll(async () => {
    const [port] = await freePorts(1);
    const options = {
      command: [findProgram("ollama")],
      // By default it answers one request at a time, which breaks the rule on multiplexing.
      env: { HOME: home, OLLAMA_HOST: `127.0.0.1:${port}`, OLLAMA_NO_CLOUD: "1", OLLAMA_NUM_PARALLEL: "4" },
    };
    server = new StatorProcess(["serve"], options);
    await server.waitFor(/Listening on/);
    cpSync((await openCheckpoint(EMBEDDER, { weights: true })).directory, join(home, "bert"), {
      recursive: true,
      dereference: true,
    });
    // `ollama create` uploads no folders, so the pooling's settings must be beside the model's.
    rmSync(join(home, "bert/1_Pooling"), { recursive: true });
    const config = JSON.parse(readFileSync(join(home, "bert/config.json"), "utf8"));
    writeFileSync(join(home, "bert/config.json"), JSON.stringify({ ...config, pooling_mode_mean_tokens: true }));
    writeFileSync(join(home, "bert/modules.json"), '[{"type": "sentence_transformers.models.Pooling", "path": "."}]');
    const files = {
      chat: `FROM ${await ggufOf(MODEL)}\nPARAMETER num_thread 1\nTEMPLATE """${TEMPLATE}"""\n`,
      vectors: `FROM ${join(home, "bert")}\nPARAMETER num_thread 1\n`,
    };
    workers = [];
    for (const [model, text] of Object.entries(files)) {
      writeFileSync(join(home, "Modelfile"), text);
      const { code, output } = await runStator(["create", model, "-f", join(home, "Modelfile")], options);
      if (code !== 0) throw new Error(output.slice(-500));
      workers.push(await mesh.worker({ engine: "openai", engineUrl: `http://127.0.0.1:${port}`, model }));
    }
    const { url } = await mesh.gateway();
    openai = new OpenAI({ baseURL: `${url}/v1`, apiKey: "made-up" });
    anthropic = new Anthropic({ baseURL: url, apiKey: "made-up" });
  });
  afterAll(async () => {
    await mesh.close();
    await server.kill("SIGTERM");
    rmSync(home, { recursive: true });
  });

  test("chats through both SDKs", async () => {
    const common = { model: "chat", messages: QUESTION, temperature: 0, max_tokens: 12 };
    const completion = await openai.chat.completions.create(common);
    const message = await anthropic.messages.stream(common).finalMessage();
    expect(completion.choices[0].message.content).toContain("Paris");
    expect(message.content).toMatchObject([{ text: completion.choices[0].message.content }]);
    expect([completion.usage.prompt_tokens > 10, message.usage.output_tokens]).toEqual([
      true,
      completion.usage.completion_tokens,
    ]);
  });

  test("makes a forced call and takes its result, through both SDKs", async () => {
    const common = { model: "chat", messages: QUESTION, temperature: 0, max_tokens: 48 };
    const tools = [{ type: "function", function: { name: "weather", parameters: CITY } }];
    const [{ message }] = (await openai.chat.completions.create({ ...common, tools, tool_choice: "required" })).choices;
    expect(message.tool_calls).toMatchObject([{ function: { name: "weather", arguments: '{"city":"Paris"}' } }]);
    const messages = [...QUESTION, message, { role: "tool", tool_call_id: message.tool_calls[0].id, content: "Sunny" }];
    expect(
      (await openai.chat.completions.create({ ...common, tools, messages })).usage.completion_tokens,
    ).toBeGreaterThan(0);
    const { content } = await anthropic.messages.create({
      ...common,
      tools: [{ name: "weather", input_schema: CITY }],
      tool_choice: { type: "any" },
    });
    expect(content).toMatchObject([{ type: "tool_use", name: "weather", input: { city: "Paris" } }]);
  });

  test("embeds", async () => {
    const { data } = await openai.embeddings.create({
      model: "vectors",
      input: ["A cat sleeps.", "A kitten naps.", "Taxes are due."],
    });
    const likeness = (a, b) => data[a].embedding.reduce((sum, value, at) => sum + value * data[b].embedding[at], 0);
    expect([data[0].embedding.length, likeness(0, 1) > 2 * likeness(0, 2)]).toEqual([384, true]);
  });

  test("keeps every rule", async () => {
    const failures = [];
    for (const { address } of workers) failures.push(...failuresOf(await checkListed(mesh.mesh, address)));
    expect(failures).toEqual([]);
  });
});
