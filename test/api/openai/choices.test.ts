import { once } from "node:events";
import { setImmediate } from "node:timers/promises";
import { expect, test } from "vitest";
import { Code, invalid, StatorError } from "../../../src/common/stator-error.js";
import { collect, events } from "../../support/requests.js";
import { finish, refusal, stubEdge } from "./stub-edge.js";

/** Answers that give one token and then wait to be cancelled, unless `special` has something else for their prompt. */
async function endlessEdge(special = {}, maxRequests?) {
  const running = new Set();
  const edge = await stubEdge(async function* (start, { signal }) {
    running.add(start);
    try {
      if (special[start.input.value]) return yield* special[start.input.value]();
      yield { text: "x" };
      if (!signal.aborted) await once(signal, "abort");
      throw signal.reason;
    } finally {
      running.delete(start);
    }
  }, maxRequests);
  return { ...edge, open: () => [running.size, edge.requests.size] };
}

test("choices are numbered by prompt, and a prompt's tokens count once, whole and streamed", async () => {
  const { complete } = await stubEdge(async function* ({ input, sampling }) {
    yield { text: input.value };
    // The later choices end first.
    for (let turn = sampling.seed; turn < 4; turn++) await setImmediate();
    yield { text: String(sampling.seed), finish: finish() };
  });
  const body = { prompt: ["a", "b"], n: 3, seed: 1 };
  const texts = ["a1", "a2", "a3", "b1", "b2", "b3"];
  const usage = { prompt_tokens: 10, completion_tokens: 12, total_tokens: 22 };
  const choices = texts.map((text, index) => ({ index, text, finish_reason: "stop" }));
  expect(await (await complete(body)).json()).toMatchObject({ choices, usage });

  const chunks = await collect(
    events(await complete({ ...body, stream: true, stream_options: { include_usage: true } })),
  );
  const streamed = texts.map(() => "");
  for (const { index, text } of chunks.flatMap((chunk) => chunk.choices)) streamed[index] += text;
  expect(streamed).toEqual(texts);
  expect(chunks.filter((chunk) => chunk.usage)).toMatchObject([{ choices: [], usage }]);
});

test.each([true, false])("a bad prompt is a 400 after others began, and ends them (stream: %s)", async (stream) => {
  async function* bad() {
    await setImmediate();
    yield await Promise.reject(invalid("prompt[4]", "is wrong", 9));
  }
  const { complete, open } = await endlessEdge({ bad });
  const response = await complete({ prompt: ["a", "bad", "c"], n: 2, stream });
  expect(await refusal(response)).toMatchObject({ status: 400, message: "prompt[1][4] is wrong, got 9" });
  await expect.poll(open).toEqual([0, 0]);
});

test("a choice that fails later is one error event, and ends the others", async () => {
  async function* breaks() {
    yield { text: "x" };
    await setImmediate();
    throw new StatorError(Code.Internal, "broke");
  }
  const { complete, open } = await endlessEdge({ breaks });
  const chunks = await collect(events(await complete({ prompt: ["a", "breaks"], stream: true })));
  expect(chunks.map(({ error }) => error?.message)).toEqual([undefined, undefined, "broke"]);
  await expect.poll(open).toEqual([0, 0]);
});

test.each([true, false])("each choice counts as a request until its client leaves (stream: %s)", async (stream) => {
  const { complete, open } = await endlessEdge({}, 20);
  const leave = new AbortController();
  const answer = complete({ n: 15, stream }, { signal: leave.signal }).then((response) => response.text());
  await expect.poll(open).toEqual([15, 15]);
  expect((await complete({ n: 6 })).status).toBe(429);
  await expect.poll(open).toEqual([15, 15]);
  leave.abort();
  await expect(answer).rejects.toThrow("aborted");
  await expect.poll(open).toEqual([0, 0]);
});

test("a stream begins, with a prompt still waiting, once much has been kept back", async () => {
  let release: () => void;
  const released = new Promise<void>((resolve) => {
    release = resolve;
  });
  const { complete } = await stubEdge(async function* ({ input }) {
    if (input.value === "waits") await released;
    else yield* Array(20).fill({ text: "x".repeat(100_000) });
    yield { text: "end", finish: finish() };
  });
  const response = await complete({ prompt: ["long", "waits"], stream: true });
  release();
  expect(await collect(events(response))).toHaveLength(24);
});
