import { execFile } from "node:child_process";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import Anthropic from "@anthropic-ai/sdk";
import { zodOutputFormat } from "@anthropic-ai/sdk/helpers/zod";
import { afterAll, beforeAll, expect, test } from "vitest";
import { z } from "zod";
import { LocalMesh } from "../support/local-mesh.js";
import { lacksPython, PYTHON } from "../support/python.js";
import { collect } from "../support/requests.js";
import { MODEL } from "../support/stator-process.js";

const KEY = "sk-made-up";
const Place = z.object({ city: z.enum(["Paris", "Oslo"]) });
const ask = (content) => ({ model: MODEL, temperature: 0, max_tokens: 48, messages: [{ role: "user", content }] });
const QUESTION = ask("What is the capital of France?");

const local = new LocalMesh();
let client: Anthropic;
beforeAll(async () => {
  await local.worker({ engine: "onnx", kvCacheTokens: 4096 });
  client = new Anthropic({ baseURL: (await local.gateway({ apiKey: KEY })).url, apiKey: KEY, maxRetries: 0 });
});
afterAll(() => local.close());

/** So small a model must be made to call the tool, and then to answer. Only the tool knows the temperature. */
const EXPECTED = {
  model: MODEL,
  pieces: expect.arrayContaining([" France", " Paris"]),
  // As transformers' apply_chat_template counts the question.
  counts: [37, 37],
  place: { city: "Paris" },
  call: ["tool_use", { city: "Paris" }],
  answer: expect.stringContaining("23"),
};

test("Anthropic's Node SDK lists models, streams, counts, parses structured output and completes a tool loop", async () => {
  const { messages, models } = client;
  const stream = messages.stream(QUESTION);
  const pieces = [];
  const { usage } = await stream.on("text", (piece) => pieces.push(piece)).finalMessage();
  const parsed = await messages.parse({ ...QUESTION, output_config: { format: zodOutputFormat(Place) } });

  const request = {
    ...ask("What is the weather in Paris?"),
    tools: [{ name: "weather", input_schema: z.toJSONSchema(Place) }],
  };
  const asked = await messages.stream({ ...request, tool_choice: { type: "tool", name: "weather" } }).finalMessage();
  const [call] = asked.content;
  const result = { type: "tool_result", tool_use_id: call.id, content: "It is sunny, and 23 degrees." };
  request.messages.push({ role: "assistant", content: asked.content }, { role: "user", content: [result] });
  const answered = await messages.create({ ...request, tool_choice: { type: "none" } });

  expect({
    model: (await collect(models.list()))[0].id,
    pieces,
    counts: [(await messages.countTokens(QUESTION)).input_tokens, usage.input_tokens + usage.cache_read_input_tokens],
    place: parsed.parsed_output,
    call: [asked.stop_reason, call.input],
    answer: answered.content[0].text,
  }).toEqual(EXPECTED);
});

test.skipIf(lacksPython("anthropic"))("Anthropic's Python SDK does the same", async () => {
  const script = fileURLToPath(new URL("sdks/anthropic_sdk.py", import.meta.url));
  const { stdout } = await promisify(execFile)(PYTHON, [script, client.baseURL, KEY]);
  expect(JSON.parse(stdout)).toEqual(EXPECTED);
});

test("a prefilled answer goes on to a stop sequence", async () => {
  const messages = [...QUESTION.messages, { role: "assistant", content: "The capital of France is" }];
  expect(await client.messages.create({ ...QUESTION, messages, stop_sequences: ["."] })).toMatchObject({
    content: [{ type: "text", text: " Paris" }],
    stop_reason: "stop_sequence",
    stop_sequence: ".",
  });
});

test("conversations with different billing lines share their system prompt's cache", async () => {
  const usageWith = async (line: string) => {
    const system = [`x-anthropic-billing-header: ${line}`, "Answer briefly. ".repeat(40)].map((text) => ({
      type: "text",
      text,
    }));
    return (await client.messages.create({ ...QUESTION, system, max_tokens: 1 })).usage;
  };
  const [first, second] = [await usageWith("1"), await usageWith("2")];
  expect(first.input_tokens).toBeGreaterThan(120);
  expect(second.input_tokens).toBeLessThanOrEqual(16);
  expect(second.input_tokens + second.cache_read_input_tokens).toBe(first.input_tokens + first.cache_read_input_tokens);
});
