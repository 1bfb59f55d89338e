import { afterAll, beforeAll, expect, test } from "vitest";
import { FinishReason } from "../../src/gen/stator/v1/generate_pb.js";
import { Code, GatewayClient } from "../../src/index.js";
import reference from "../fixtures/reference/controls.json" with { type: "json" };
import { LocalMesh } from "../support/local-mesh.js";
import { chatInput, collect, readAnswer, textInput, tokenInput } from "../support/requests.js";
import { spell, tokenizer } from "../support/scripted-model.js";

const local = new LocalMesh();
let client: GatewayClient;
beforeAll(async () => {
  await local.worker({ engine: "onnx", precision: "f32", kvCacheTokens: 2048, prefillChunk: 16 });
  client = new GatewayClient([(await local.gateway()).address]);
});
afterAll(async () => {
  client.close();
  await local.close();
});

const greedy = (start) => ({ ...start, sampling: { temperature: 0, ...start.sampling } });
const requestOf = ({ prompt, start }) =>
  greedy({ ...start, input: tokenInput(prompt), maxTokens: reference.newTokens });
const digits = { form: { case: "jsonSchema" as const, value: '{"type":"integer","minimum":100,"maximum":999}' } };

test("penalties, bias and min_tokens give the tokens that transformers gives", async () => {
  expect(new Set(reference.cases.map(({ tokens }) => String(tokens))).size).toBe(reference.cases.length);
  const answers = await Promise.all(reference.cases.map((row) => readAnswer(client.generate(requestOf(row)))));
  expect(answers.map(({ tokens }) => tokens)).toEqual(reference.cases.map(({ tokens }) => tokens));
});

test("an answer that is taken up half-way goes on under the same penalties", async () => {
  const resumed = reference.cases.map(async (row) => {
    const before = row.tokens.slice(0, 6);
    const { tokens } = await readAnswer(client.generate({ ...requestOf(row), resume: { tokenIds: before } }));
    return [...before, ...tokens];
  });
  expect(await Promise.all(resumed)).toEqual(reference.cases.map(({ tokens }) => tokens));
});

test("the scores of a cached prompt and of its answer are those of transformers, whatever the penalties", async () => {
  const { prompt, sequence, scores } = reference.scored;
  const start = greedy({ input: tokenInput(prompt), logprobs: 3, sampling: { logitBias: { 100: 0.5 } } });
  await collect(client.generate({ ...start, maxTokens: 1 }));
  const outputs = await collect(client.generate({ ...start, echo: true }));
  const [first, ...rest] = outputs.flatMap(({ promptLogprobs, logprobs }) => [...promptLogprobs, ...logprobs]);
  expect(first).toMatchObject({ tokenId: prompt[0], top: [] });
  expect([first.logprob, Buffer.from(first.piece).toString()]).toEqual([undefined, "<|im_start|>"]);
  expect(rest.map(({ tokenId }) => tokenId)).toEqual(sequence.slice(1));
  for (const [index, { logprob, top }] of rest.entries()) {
    expect(logprob).toBeCloseTo(scores[index].logprob, 2);
    expect(top.map(({ tokenId }) => tokenId)).toEqual(scores[index].top);
  }
});

test("a prompt can be scored with nothing generated", async () => {
  const outputs = await collect(client.generate({ input: textInput("A b c"), echo: true, logprobs: 0, maxTokens: 0 }));
  expect(outputs).toMatchObject([
    { promptText: "A b c", tokenIds: [], logprobs: [], finish: { reason: FinishReason.LENGTH } },
  ]);
  expect(outputs[0].promptLogprobs.map(({ piece }) => Buffer.from(piece).toString())).toEqual(["A", " b", " c"]);
});

test("a stop string does not count before min_tokens", async () => {
  const { prompt } = reference.cases[0];
  const answer = await readAnswer(client.generate(greedy({ input: tokenInput(prompt), stop: ["two"], minTokens: 3 })));
  expect(answer.text).toBe(" two two two ");
});

test("a complete value ends the answer even before min_tokens", async () => {
  const answer = await readAnswer(client.generate({ input: chatInput("Hi"), constraint: digits, minTokens: 50 }));
  expect([answer.text.trim(), answer.finish.reason]).toEqual([expect.stringMatching(/^\d{3}$/), FinishReason.STOP]);
});

test("a delayed constraint leaves the text before its token free, and allows no end there", async () => {
  const [afterTokenId] = await spell(".");
  const start = greedy({ input: tokenInput(reference.scored.prompt), constraint: { ...digits, afterTokenId } });
  expect((await readAnswer(client.generate(start))).text).toMatch(/^The capital of France is Paris\.\s*\d{3}\s*$/);
});

test("a resumed answer that breaks its constraint is refused, and the engine goes on", async () => {
  const start = { input: chatInput("Hi"), constraint: digits };
  const resume = { tokenIds: await tokenizer.encodeText("words") };
  await expect(collect(client.generate({ ...start, resume }))).rejects.toMatchObject({
    code: Code.InvalidArgument,
    field: "constraint",
  });
  expect((await readAnswer(client.generate(start))).text).toMatch(/\d{3}/);
});

test.each([
  [
    { sampling: { logitBias: { 49152: 1 } } },
    "logit_bias must have keys below the vocabulary size of 49152, got 49152",
  ],
  [{ sampling: { logitBias: { 5: 101 } } }, "logit_bias[5] must be from -100 to 100, got 101"],
  [{ sampling: { repetitionPenalty: 0 } }, "repetition_penalty must be from 0.01 to 10, got 0"],
  [{ sampling: { presencePenalty: Number.NaN } }, "presence_penalty must be from -2 to 2, got NaN"],
  [{ minTokens: 5, maxTokens: 4 }, "min_tokens must be at most max_tokens, which is 4, got 5"],
  [{ logprobs: 21 }, "logprobs must be at most 20, got 21"],
  [{ constraint: digits, ignoreEos: true }, "ignore_eos must be false for a constrained answer, got true"],
  [{ constraint: { form: { case: "jsonSchema", value: "[" } } }, 'json_schema must be a JSON object, got "["'],
])("refuses %j", async (fields, message) => {
  await expect(collect(client.generate({ input: textInput("Hi"), ...fields }))).rejects.toThrow(message);
});
