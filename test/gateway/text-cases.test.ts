import fc from "fast-check";
import OpenAI from "openai";
import { afterAll, beforeAll, expect, test } from "vitest";
import { LocalMesh } from "../support/local-mesh.js";
import { collect } from "../support/requests.js";
import { reciting, spell, tokenizer } from "../support/scripted-model.js";

const END_TOKENS = [2, 0];
const local = new LocalMesh();
let openai: OpenAI;
let script: number[];
let received;

beforeAll(async () => {
  const handler = (start) => {
    received = start;
    return reciting(() => script)(start);
  };
  await local.custom(handler, { stopTokenIds: END_TOKENS, samplingDefaults: { temperature: 0.7, topK: 20 } });
  openai = new OpenAI({ baseURL: `${(await local.gateway()).url}/v1`, apiKey: "none", maxRetries: 0 });
});
afterAll(() => local.close());

/** Asks twice, streamed and not, and checks that the two agree. */
async function ask(tokens: number[], fields = {}) {
  script = tokens;
  const body = { model: "custom", messages: [{ role: "user", content: "Hi" }], ...fields };
  const whole = await openai.chat.completions.create(body);
  const chunks = await collect(
    await openai.chat.completions.create({ ...body, stream: true, stream_options: { include_usage: true } }),
  );
  const pieces = chunks.map(({ choices }) => choices[0]?.delta.content ?? "");
  const result = { text: pieces.join(""), reason: chunks.at(-2).choices[0].finish_reason, usage: chunks.at(-1).usage };
  const [{ message, finish_reason }] = whole.choices;
  expect(result).toEqual({ text: message.content, reason: finish_reason, usage: whole.usage });
  return { ...result, pieces };
}

test("no part of a stop string is streamed, wherever the tokens split it", async () => {
  const text = "Hello STOP there";
  for (let at = 1; at < text.length; at++) {
    const halves = await Promise.all([text.slice(0, at), text.slice(at)].map((half) => tokenizer.encodeText(half)));
    expect(await ask(halves.flat(), { stop: ["STOP"] })).toMatchObject({ text: "Hello ", reason: "stop" });
  }
});

test("a near miss is flushed, at an end token and at max_tokens", async () => {
  const tokens = await spell("go STO");
  expect(await ask([...tokens, 2], { stop: "STOP" })).toMatchObject({ text: "go STO", reason: "stop" });
  expect(await ask([...tokens, ...tokens], { stop: "STOP", max_tokens: 6 })).toMatchObject({
    text: "go STO",
    reason: "length",
  });
});

test("the earliest stop string wins, not the first listed", async () => {
  expect((await ask(await tokenizer.encodeText("there"), { stop: ["re", "he"] })).text).toBe("t");
});

test("characters that span tokens arrive whole", async () => {
  const text = "안녕하세요 👩‍👩‍👧 𠮷野家";
  const tokens = await tokenizer.encodeText(text);
  expect(tokens.length).toBeGreaterThan([...text].length);
  expect((await ask(tokens)).text).toBe(text);
  for (let limit = 1; limit < tokens.length; limit++) {
    expect(text.startsWith((await ask(tokens, { max_tokens: limit })).text)).toBe(true);
  }
});

test.each(END_TOKENS)("end token %d ends the answer, and is counted but not shown", async (end) => {
  const tokens = [...(await spell("ab")), end, ...(await spell("cd"))];
  expect(await ask(tokens)).toMatchObject({ text: "ab", reason: "stop", usage: { completion_tokens: 3 } });
  expect((await ask(tokens, { ignore_eos: true })).text).toBe("abcd");
  expect((await ask(tokens, { stop_token_ids: [tokens[1]] })).text).toBe("a");
});

test("any request gives the same text, finish reason and usage, streamed or not", async () => {
  const piece = (maxLength) =>
    fc.string({ unit: fc.constantFrom("a", "b", " ", "é", "한", "😀"), minLength: 1, maxLength });
  await fc.assert(
    fc.asyncProperty(
      piece(20),
      fc.array(piece(3), { maxLength: 3 }),
      fc.integer({ min: 1, max: 40 }),
      async (said, stop, max_tokens) => {
        const { text } = await ask(await tokenizer.encodeText(said), { stop, max_tokens });
        expect(said.startsWith(text)).toBe(true);
        expect(stop.filter((string) => text.includes(string))).toEqual([]);
      },
    ),
    { numRuns: 50 },
  );
});

test("a temperature of 0 reaches the worker, and only an absent one takes the model's default", async () => {
  await ask([2], { temperature: 0, top_k: 0 });
  expect(received.sampling).toMatchObject({ temperature: 0, topK: 0 });
  await ask([2], { temperature: null });
  expect(received.sampling).toMatchObject({ temperature: 0.7, topK: 20, topP: 1 });
});

test("max_completion_tokens wins over max_tokens, and with neither the answer runs to the end of the turn", async () => {
  const tokens = [...(await spell("x".repeat(40))), 2];
  expect((await ask(tokens, { max_tokens: 2, max_completion_tokens: 5 })).text).toBe("xxxxx");
  expect(await ask(tokens)).toMatchObject({ text: "x".repeat(40), reason: "stop" });
});
