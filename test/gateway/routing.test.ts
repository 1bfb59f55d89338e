import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { Code, StatorError } from "../../src/common/stator-error.js";
import { AnswerText } from "../../src/gateway/answer-text.js";
import { FinishReason, ToolChoice } from "../../src/gen/stator/v1/generate_pb.js";
import { Feature, ModelInput, ToolFormat } from "../../src/gen/stator/v1/model_card_pb.js";
import { GaveUp } from "../../src/mesh/failover.js";
import { WaitQueue } from "../../src/mesh/wait-queue.js";
import { TextModel } from "../../src/prompt/text-model.js";
import { counting, MemoryMesh } from "../support/memory-mesh.js";
import { collect, readAnswer, textInput, tokenInput } from "../support/requests.js";
import { range } from "../support/sim-scheduler.js";
import { filesOf } from "../support/tokenizers.js";

let mesh: MemoryMesh;
beforeEach(() => {
  mesh = new MemoryMesh();
});
afterEach(() => {
  vi.useRealTimers();
  vi.restoreAllMocks();
  mesh.close();
});

/** A request that waits on a timer then hangs, and fails its test. */
const stopTheClock = () => vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
const plain = { input: tokenInput(range(4)), maxTokens: 3 };
const penalized = { ...plain, sampling: { presencePenalty: 1 } };
const PENALTIES = { features: [Feature.PENALTIES, Feature.REPLAY] };

test("a standalone router picks only workers with the features, and hears of each end once", async () => {
  await mesh.worker(counting());
  const able = await mesh.worker(counting(), PENALTIES);
  const router = mesh.router();
  const { generate, placer } = await mesh.gateway({ remote: true });
  const answers = await Promise.all(range(10).map(() => readAnswer(generate(penalized))));
  expect(answers.flatMap(({ workers }) => workers)).toEqual(Array(10).fill(able.id));
  await expect.poll(router.bookings).toBe(0);
  const ends = mesh.network.calls.filter(({ method, request }) => method === "UpdateBooking" && request.finished);
  expect([ends.length, placer.fallbacks]).toEqual([10, 0]);
});

test("max_tokens holds for a text worker that yields everything at once", async () => {
  const flood = async function* () {
    for (const _ of range(500)) yield { text: "x" };
  };
  await mesh.worker(flood, { input: ModelInput.TEXT });
  const { generate } = await mesh.gateway();
  expect(await readAnswer(generate({ input: textInput("Hi"), maxTokens: 100 }))).toMatchObject({
    text: "x".repeat(100),
    finish: { reason: FinishReason.LENGTH, usage: { completionTokens: 100 } },
  });
});

test("the context that counts is that of the workers with the features", async () => {
  await mesh.worker(counting(16), { ...PENALTIES, contextLength: 16 });
  await mesh.worker(counting(64));
  const { generate } = await mesh.gateway();
  stopTheClock();
  const { tokens, finish } = await readAnswer(generate({ ...penalized, maxTokens: 40 }));
  expect([tokens.length, finish.reason]).toEqual([12, FinishReason.LENGTH]);
  await expect(collect(generate({ ...penalized, input: tokenInput(range(20)) }))).rejects.toMatchObject({
    code: Code.InvalidArgument,
    field: "prompt",
    reason: "context_length_exceeded",
    message: "the prompt has 20 tokens, but prompt and answer must fit in a context of 16",
  });
});

test("defaults, end tokens and the tool format do not depend on which worker joined first", async () => {
  const cards = [
    { samplingDefaults: { temperature: 0.25 }, stopTokenIds: [5], toolFormat: ToolFormat.HERMES },
    { samplingDefaults: { temperature: 1.5 }, stopTokenIds: [6], toolFormat: ToolFormat.LLAMA3 },
  ];
  const chat = { messages: [{ role: "user", content: "Hi" }], tools: [{ name: "clock" }] };
  const text = await filesOf("byte-level").then(TextModel.load);
  async function observe(order) {
    mesh.close();
    mesh = new MemoryMesh();
    let start;
    const says = async function* (received) {
      start = received;
      for (const token of [80, 5, 6, 81]) yield { tokenIds: [token] };
    };
    const ids = [];
    for (const index of order) ids[index] = (await mesh.worker(says, { ...cards[index], contextLength: 4096 })).id;
    const { generate } = await mesh.gateway();
    const seen = [];
    for (const workerId of [...ids, ""]) {
      const { tokens } = await readAnswer(generate({ input: { case: "chat", value: chat }, workerId }));
      const prompt = start.input.value.ids.map((id) => Buffer.from(text.tokenPiece(id))).join("");
      seen.push([start.sampling.temperature, tokens.at(-1), prompt.includes("<tool_call>")]);
    }
    return seen;
  }
  const seen = await observe([0, 1]);
  expect(seen.slice(0, 2)).toEqual([
    [0.25, 5, true],
    [1.5, 6, false],
  ]);
  expect(await observe([1, 0])).toEqual(seen);
});

test("a bug in the gateway is no lost worker: it fails the request once, and is logged with its stack", async () => {
  const handler = vi.fn(counting());
  for (const _ of range(3)) await mesh.worker(handler);
  const { generate, bookings } = await mesh.gateway();
  vi.spyOn(AnswerText.prototype, "push").mockImplementation(() => {
    throw new TypeError("a parser's bug");
  });
  const error = await collect(generate(plain)).catch(StatorError.from);
  expect([error.code, handler.mock.calls.length, bookings()]).toEqual([Code.Internal, 1, 0]);
  expect(mesh.logs.filter(({ level }) => level === "error")).toMatchObject([
    { stack: expect.stringMatching(/a parser's bug\n\s+at /) },
  ]);
});

test.each([
  [1, Code.Unavailable],
  [2, Code.InvalidArgument],
])("a pinned worker, one of %i, that leaves while the prompt is tokenized is a quick error", async (count, code) => {
  const [pinned] = await Promise.all(range(count).map(() => mesh.worker(counting())));
  const { generate } = await mesh.gateway();
  vi.spyOn(TextModel.prototype, "encodeText").mockImplementation(async () => {
    await pinned.drain();
    stopTheClock();
    return [1, 2];
  });
  await expect(collect(generate({ input: textInput("Hi"), workerId: pinned.id }))).rejects.toMatchObject({
    code,
  });
});

test("answers that wait for a full worker are woken by releases, in order of arrival", async () => {
  let [open, turnedAway] = [0, 0];
  let finishFirst: () => void;
  const gate = new Promise<void>((resolve) => {
    finishFirst = resolve;
  });
  await mesh.worker(async function* () {
    if (open > 0) throw new StatorError(Code.ResourceExhausted, `full for the ${++turnedAway}th time`);
    open++;
    await gate;
    open--;
    yield { tokenIds: [80], finish: { reason: FinishReason.STOP } };
  });
  const { generate } = await mesh.gateway();
  stopTheClock();
  const finished = [];
  const answers = range(4).map((index) =>
    collect(generate({ ...plain, resume: { tokenIds: [80] } })).then(() => finished.push(index)),
  );
  while (mesh.logs.filter(({ message }) => message.startsWith("moving")).length < 3) await new Promise(setImmediate);
  finishFirst();
  await Promise.all(answers);
  expect([finished, turnedAway]).toEqual([[0, 1, 2, 3], 3]);
});

test("a processor passes on the error with which its encoders gave up", async () => {
  await mesh.worker(counting());
  const error = new GaveUp({}, Code.Aborted, "the request failed on 4 image encoders", undefined);
  const { generate } = await mesh.gateway({ encodeMediaPrompt: () => Promise.reject(error) });
  await expect(collect(generate(plain))).rejects.toBe(error);
});

test("an answer that fails for good is not counted as moved", async () => {
  const failsLate = async function* () {
    yield { text: "once" };
    throw new Error("a bug");
  };
  await mesh.worker(failsLate, { input: ModelInput.TEXT });
  const { generate, gateway } = await mesh.gateway();
  await expect(collect(generate({ input: textInput("Hi") }))).rejects.toThrow("a bug");
  expect(gateway.monitor.statsOf("toy")).toMatchObject({ failovers: 0, losses: 1 });
});

test("a prompt that only a worker out of reach could take is not called invalid", async () => {
  await mesh.worker(counting(8), { contextLength: 8, fingerprint: "small" });
  const large = await mesh.worker(counting(), { fingerprint: "large" });
  const { generate, catalog } = await mesh.gateway();
  large.health.serving = false;
  await catalog.changes.until(() => catalog.pools.some(({ ready }) => ready.length === 0));
  const waits = vi.spyOn(WaitQueue.prototype, "wait");
  const answer = readAnswer(generate({ ...plain, input: tokenInput(range(20)) }));
  await expect.poll(() => waits.mock.calls.length).toBeGreaterThan(0);
  large.health.serving = true;
  expect((await answer).workers).toEqual([large.id]);
});

test("a forced call survives the loss of a worker that cannot resume it, as on vLLM", async () => {
  const text = await filesOf("byte-level").then(TextModel.load);
  const script = await text.encodeChatPrompt(
    '<tool_call>\n{"name": "clock", "arguments": {"zone": "UTC"}}\n</tool_call>',
  );
  const card = { contextLength: 4096, features: [Feature.TAGGED_SCHEMAS], toolFormat: ToolFormat.HERMES };
  const starts = [];
  const says = async function* (start) {
    starts.push(start.input.value.generatedCount);
    for (const [index, token] of script.entries()) {
      if (starts.length === 1 && index === script.length - 4) return first.kill();
      yield { tokenIds: [token] };
      await new Promise(setImmediate);
    }
  };
  const [first, second] = [await mesh.worker(says, card), await mesh.worker(says, card)];
  const chat = {
    messages: [{ role: "user", content: "Hi" }],
    tools: [{ name: "clock" }],
    toolChoice: ToolChoice.REQUIRED,
  };
  const { generate } = await mesh.gateway();
  const outputs = await collect(generate({ input: { case: "chat", value: chat }, workerId: first.id }));
  const pieces = outputs.flatMap(({ toolCalls }) => toolCalls.map((call) => call.name + call.arguments));
  expect([pieces.join(""), starts, outputs[0].route.workerId]).toEqual(['clock{"zone": "UTC"}', [0, 0], second.id]);
});
