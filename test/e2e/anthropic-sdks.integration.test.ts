import { execFile } from "node:child_process";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import Anthropic from "@anthropic-ai/sdk";
import { zodOutputFormat } from "@anthropic-ai/sdk/helpers/zod";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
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

/** Only the tool knows the temperature. */
const EXPECTED = {
  model: MODEL,
  pieces: expect.arrayContaining([" France", " Paris"]),
  // As transformers' apply_chat_template counts the question.
  counts: [37, 37],
  place: { city: "Paris" },
  call: ["tool_use", { city: "Paris" }],
  answer: expect.stringContaining("23"),
};

/** The small model must be forced to call the tool, and then to answer. */
async function seenByNode({ messages, models }: Anthropic, forcesCall: boolean) {
  const choose = (choice) => (forcesCall ? { tool_choice: choice } : {});
  const stream = messages.stream(QUESTION);
  const pieces = [];
  const { usage } = await stream.on("text", (piece) => pieces.push(piece)).finalMessage();
  const parsed = await messages.parse({ ...QUESTION, output_config: { format: zodOutputFormat(Place) } });

  const request = {
    ...ask("What is the weather in Paris?"),
    tools: [{ name: "weather", description: "Gives the weather in a city.", input_schema: z.toJSONSchema(Place) }],
  };
  const asked = await messages.stream({ ...request, ...choose({ type: "tool", name: "weather" }) }).finalMessage();
  const [call] = asked.content;
  const result = { type: "tool_result", tool_use_id: call.id, content: "It is sunny, and 23 degrees." };
  request.messages.push({ role: "assistant", content: asked.content }, { role: "user", content: [result] });
  const answered = await messages.create({ ...request, ...choose({ type: "none" }) });

  return {
    model: (await collect(models.list()))[0].id,
    pieces,
    counts: [(await messages.countTokens(QUESTION)).input_tokens, usage.input_tokens + usage.cache_read_input_tokens],
    place: parsed.parsed_output,
    call: [asked.stop_reason, call.input],
    answer: answered.content[0].text,
  };
}

async function seenByPython({ baseURL }: Anthropic, forcesCall: boolean) {
  const script = fileURLToPath(new URL("sdks/anthropic_sdk.py", import.meta.url));
  const flags = forcesCall ? ["--force-call"] : [];
  return JSON.parse((await promisify(execFile)(PYTHON, [script, baseURL, KEY, ...flags])).stdout);
}

test("Anthropic's Node SDK lists models, streams, counts, parses structured output and completes a tool loop", async () => {
  expect(await seenByNode(client, true)).toEqual(EXPECTED);
});

test.skipIf(lacksPython("anthropic"))("Anthropic's Python SDK does the same", async () => {
  expect(await seenByPython(client, true)).toEqual(EXPECTED);
});

/** A model that was trained on tools, such as HuggingFaceTB/SmolLM2-1.7B-Instruct. */
const TOOL_MODEL = process.env.STATOR_TOOL_MODEL;

describe.skipIf(!TOOL_MODEL)("STATOR_TOOL_MODEL calls the tool unforced", { timeout: 540_000 }, () => {
  const expected = { ...EXPECTED, counts: expect.any(Array) };
  let toolClient: Anthropic;
  beforeAll(async () => {
    const mesh = new LocalMesh();
    await mesh.worker({
      model: TOOL_MODEL,
      servedModelName: MODEL,
      engine: "onnx",
      precision: "q8",
      kvCacheTokens: 4096,
    });
    toolClient = client.withOptions({ baseURL: (await mesh.gateway({ apiKey: KEY })).url });
    return () => mesh.close();
  }, 540_000);

  test("for the Node SDK", async () => {
    expect(await seenByNode(toolClient, false)).toEqual(expected);
  });

  test.skipIf(lacksPython("anthropic"))("for the Python SDK", async () => {
    expect(await seenByPython(toolClient, false)).toEqual(expected);
  });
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
