import { execFile } from "node:child_process";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, Output, stepCountIs, streamText, tool } from "ai";
import OpenAI from "openai";
import { zodFunction, zodResponseFormat } from "openai/helpers/zod";
import { afterAll, beforeAll, expect, test } from "vitest";
import { z } from "zod";
import { LocalMesh } from "../support/local-mesh.js";
import { lacksPython, PYTHON } from "../support/python.js";
import { collect } from "../support/requests.js";
import { MODEL } from "../support/stator-process.js";

const QUESTION = "What is the capital of France?";
const TASK = "What is the weather in Paris?";
const WEATHER = "It is sunny, and 23 degrees.";
const Place = z.object({ city: z.enum(["Paris", "Oslo"]) });
const Fact = z.object({ place: Place, is_capital: z.boolean() });

const local = new LocalMesh();
let baseURL: string;
beforeAll(async () => {
  await local.worker({ engine: "onnx", kvCacheTokens: 4096 });
  baseURL = `${(await local.gateway()).url}/v1`;
});
afterAll(() => local.close());

/** So small a model must be made to call the tool, and then to answer. Only the tool knows the temperature. */
const EXPECTED = {
  pieces: expect.arrayContaining([" France", " Paris"]),
  fact: { place: { city: "Paris" }, is_capital: expect.any(Boolean) },
  calls: [{ city: "Paris" }],
  answer: expect.stringContaining("23"),
};

test("OpenAI's Node SDK streams, parses structured output and completes a tool loop", async () => {
  const { completions } = new OpenAI({ baseURL, apiKey: "none", maxRetries: 0 }).chat;
  const ask = (content) => ({
    model: MODEL,
    temperature: 0,
    max_completion_tokens: 48,
    messages: [{ role: "user", content }],
  });
  const chunks = await collect(completions.stream(ask(QUESTION)));
  const parsed = await completions.parse({ ...ask(QUESTION), response_format: zodResponseFormat(Fact, "fact") });

  const request = { ...ask(TASK), tools: [zodFunction({ name: "weather", parameters: Place })] };
  const tool_choice = { type: "function", function: { name: "weather" } };
  const asked = await completions.stream({ ...request, tool_choice }).finalMessage();
  const results = asked.tool_calls.map(({ id }) => ({ role: "tool", tool_call_id: id, content: WEATHER }));
  const messages = [...request.messages, asked, ...results];
  const answered = await completions.create({ ...request, messages, tool_choice: "none" });

  expect({
    pieces: chunks.map(({ choices }) => choices[0].delta.content),
    fact: parsed.choices[0].message.parsed,
    calls: asked.tool_calls.map((call) => call.function.parsed_arguments),
    answer: answered.choices[0].message.content,
  }).toEqual(EXPECTED);
});

test.skipIf(lacksPython("openai"))("OpenAI's Python SDK does the same", async () => {
  const script = fileURLToPath(new URL("sdks/openai_sdk.py", import.meta.url));
  const { stdout } = await promisify(execFile)(PYTHON, [script, baseURL, MODEL]);
  expect(JSON.parse(stdout)).toEqual(EXPECTED);
});

test("the Vercel AI SDK does the same", async () => {
  const model = createOpenAI({ baseURL, apiKey: "none" }).chat(MODEL);
  const options = { model, temperature: 0, maxOutputTokens: 48, maxRetries: 0 };
  const pieces = await collect(streamText({ ...options, prompt: QUESTION }).textStream);
  const { output: fact } = await generateText({
    ...options,
    prompt: QUESTION,
    output: Output.object({ schema: Fact }),
  });

  const calls = [];
  const execute = (place) => {
    calls.push(place);
    return WEATHER;
  };
  const loop = streamText({
    ...options,
    prompt: TASK,
    tools: { weather: tool({ inputSchema: Place, execute }) },
    prepareStep: ({ stepNumber }) => ({
      toolChoice: stepNumber === 0 ? { type: "tool", toolName: "weather" } : "none",
    }),
    stopWhen: stepCountIs(2),
  });
  const answer = await loop.text;

  expect({ pieces, fact, calls, answer }).toEqual(EXPECTED);
});
