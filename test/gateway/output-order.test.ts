import { create } from "@bufbuild/protobuf";
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { TextAnswer } from "../../src/gateway/text-answer.js";
import { TokenAnswer } from "../../src/gateway/token-answer.js";
import { FinishReason, OutputSchema, StartSchema } from "../../src/gen/stator/v1/generate_pb.js";
import { ModelInput } from "../../src/gen/stator/v1/model_card_pb.js";
import { HELLO, hermes, promptOf, TOOLS } from "../support/chats.js";
import { LocalMesh } from "../support/local-mesh.js";
import { MemoryMesh } from "../support/memory-mesh.js";
import { collect } from "../support/requests.js";
import { spell } from "../support/scripted-model.js";

const input = { case: "chat", value: { messages: HELLO, tools: TOOLS } };
const STOP = { reason: FinishReason.STOP };
const callText = (json) => `<tool_call>{"name": "weather", "arguments": ${json}}</tool_call>`;

/** The parts of an answer, as a client that knows the order within an output joins them. */
function partsOf(outputs) {
  const parts = [];
  const add = (kind, text) => {
    if (parts.at(-1)?.[0] !== kind) parts.push([kind, ""]);
    parts.at(-1)[1] += text;
  };
  for (const { reasoning, text, toolCalls = [] } of outputs) {
    if (reasoning) add("reasoning", reasoning);
    if (text) add("text", text);
    for (const call of toolCalls) add(`call ${call.index}`, (call.name ?? "") + call.arguments);
  }
  return parts;
}

function cut(items, sizes) {
  const pieces = [];
  for (let at = 0; at < items.length; at += pieces.at(-1).length)
    pieces.push(items.slice(at, at + sizes[pieces.length % sizes.length]));
  return pieces;
}

const sizes = fc.array(fc.integer({ min: 1, max: 90 }), { minLength: 1 });
const word = fc.stringMatching(/^[a-z]{1,6}$/);

/** What a model writes, and the parts that it is made of. */
const written = fc
  .tuple(fc.option(word), fc.array(fc.tuple(fc.boolean(), word), { minLength: 1, maxLength: 6 }), fc.boolean())
  .map(([thought, items, isUnclosed]) => {
    let calls = 0;
    const outputs = items.map(([isCall, text]) =>
      isCall ? { toolCalls: [{ index: calls++, name: "weather", arguments: `{"city": "${text}"}` }] } : { text },
    );
    // What follows a call in a block that never closes is all released at the end.
    const close = isUnclosed && items[0][0] ? "" : "</think>";
    const body = outputs.map(({ text, toolCalls }) => text ?? callText(toolCalls[0].arguments)).join("");
    const text = thought ? `<think>${thought}${close}${body}` : body;
    return { text, parts: partsOf([{ reasoning: thought }, ...outputs]) };
  });

/** The outputs for `batches` of a vocabulary in which one token may hold the end of one part and several more. */
function outputsOf(vocabulary, batches, { resumed = undefined, endsByLimit = false }) {
  const maxTokens = endsByLimit ? vocabulary.length : undefined;
  const start = create(StartSchema, { input, maxTokens, logprobs: 0, resume: resumed && { tokenIds: resumed } });
  const text = {
    vocabSize: vocabulary.length + 1,
    createDetokenizer: () => ({ push: (token) => vocabulary[token] }),
    tokenPiece: () => new Uint8Array(),
  };
  const prompt = { tokens: [0], media: [], newParser: () => promptOf(hermes, { tools: TOOLS }).parser };
  const card = { ...hermes.card, stopTokenIds: [vocabulary.length] };
  const answer = new TokenAnswer(start, prompt, { ...hermes, card, text });
  return batches.flatMap((tokenIds) =>
    answer.accept(create(OutputSchema, { tokenIds, logprobs: tokenIds.map((tokenId) => ({ tokenId })) })),
  );
}

test("however an answer is cut into tokens and batches, its parts keep their order", () => {
  fc.assert(
    fc.property(written, sizes, sizes, ({ text, parts }, tokenSizes, batchSizes) => {
      const vocabulary = cut(text, tokenSizes);
      const ids = [...vocabulary.keys(), vocabulary.length];
      const outputs = outputsOf(vocabulary, cut(ids, batchSizes), {});
      expect(partsOf(outputs)).toEqual(parts);
      expect(outputs.flatMap(({ tokenIds }) => tokenIds)).toEqual(ids);
      expect(outputs.filter(({ finish }) => finish)).toEqual([outputs.at(-1)]);
      expect(outputs.at(-1).tokenIds).toContain(vocabulary.length);
      for (const { tokenIds, logprobs } of outputs)
        expect(logprobs.map(({ tokenId }) => tokenId)).toEqual(tokenIds.filter((id) => id < vocabulary.length));
    }),
    { numRuns: 200 },
  );
});

test("an answer that is resumed after any output with token ids loses and repeats nothing", () => {
  fc.assert(
    fc.property(written, sizes, sizes, fc.boolean(), ({ text }, tokenSizes, batchSizes, endsByLimit) => {
      const vocabulary = cut(text, tokenSizes);
      const ids = [...vocabulary.keys(), ...(endsByLimit ? [] : [vocabulary.length])];
      const whole = partsOf(outputsOf(vocabulary, [ids], { endsByLimit }));
      const outputs = outputsOf(vocabulary, cut(ids, batchSizes), { endsByLimit });
      expect(partsOf(outputs)).toEqual(whole);
      for (let count = 1; outputs[count - 1].tokenIds.length > 0 && count < outputs.length; count++) {
        const received = outputs.slice(0, count);
        const resumed = received.flatMap(({ tokenIds }) => tokenIds);
        const rest = outputsOf(vocabulary, [ids.slice(resumed.length)], { resumed, endsByLimit });
        expect(partsOf([...received, ...rest])).toEqual(whole);
      }
    }),
  );
});

test("text that a worker sends keeps its place, though it may begin a stop string", () => {
  const piece = fc.oneof(fc.constant(""), fc.stringMatching(/^[ab]{1,3}$/));
  const fromWorker = fc.array(fc.record({ reasoning: piece, text: piece, json: piece }));
  fc.assert(
    fc.property(fromWorker, (pieces) => {
      const sent = pieces.map(({ json, ...rest }, index) => ({
        ...rest,
        toolCalls: json ? [{ index, name: "weather", arguments: json }] : [],
      }));
      const answer = new TextAnswer(create(StartSchema, { input, stop: ["aba!", "bb!"] }));
      const outputs = [...sent, { finish: STOP }].flatMap((output) => answer.accept(create(OutputSchema, output)));
      expect(partsOf(outputs)).toEqual(partsOf(sent));
    }),
  );
});

test("a call that a worker sends after a stop string is no part of the answer", () => {
  const answer = new TextAnswer(create(StartSchema, { input, stop: ["!"] }));
  const output = answer.accept(create(OutputSchema, { text: "Hi! No", toolCalls: [{ name: "weather" }] }));
  expect(output).toMatchObject({ text: "Hi", toolCalls: [], finish: STOP });
});

test("one batch of a worker's reaches a client in order, also through a server that is relayed", async () => {
  const [inner, outer] = [new LocalMesh(), new MemoryMesh()];
  onTestFinished(() => Promise.all([inner.close(), outer.close()]));
  const tokenIds = await spell(`<think>Hm</think>One${callText("{}")}Two${callText("{}")}Three`);
  await inner.custom(async function* () {
    yield { tokenIds, finish: STOP };
  });
  const { gateway } = await inner.gateway();
  const relayed = (start, context) => gateway.generate(start, context);
  await outer.worker(relayed, { name: "custom", input: ModelInput.TEXT, resumable: true });
  const outputs = await collect((await outer.gateway()).generate({ input }));
  expect(outputs).toMatchObject([
    { reasoning: "Hm", text: "One", toolCalls: [{ index: 0 }], route: { model: "custom" } },
    { text: "Two", toolCalls: [{ index: 1 }] },
    { text: "Three", finish: { reason: FinishReason.TOOL_CALLS, usage: { completionTokens: tokenIds.length } } },
  ]);
  expect(outputs.flatMap((output) => output.tokenIds)).toEqual(tokenIds);
});
