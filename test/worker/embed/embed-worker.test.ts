import { create } from "@bufbuild/protobuf";
import { describe, expect, test } from "vitest";
import { Code, StatorError } from "../../../src/common/stator-error.js";
import { InputType, Truncation } from "../../../src/gen/stator/v1/embed_pb.js";
import { ModelCardSchema } from "../../../src/gen/stator/v1/model_card_pb.js";
import { RequestStats } from "../../../src/telemetry/request-stats.js";
import { EmbedWorker } from "../../../src/worker/embed/embed-worker.js";
import { EMBEDDER_CARD, embedRequest, listsOf, numbered, rowsContext } from "../../support/scripted-rows.js";
import { range } from "../../support/sim-scheduler.js";

const settle = () => new Promise(setImmediate);

/** A worker over a model that has a token for every four characters, and ends its batches in order when it is told to. */
function steppedWorker(maxQueue = 100, specialTokens = { before: [1], after: [2] }) {
  const [batches, running, tokenized] = [[], [], []];
  const embedder = {
    facts: {
      vocabSize: specialTokens.after[0] > 5000 ? 200_000 : 5000,
      specialTokens,
      prompts: new Map([
        ["query", "q: "],
        ["passage", "p: "],
      ]),
    },
    async tokenize(text, { promptName }) {
      tokenized.push({ text, promptName });
      const ids = new Array(Math.ceil(text.length / 4)).fill(Number.parseInt(text, 10));
      return { ids, length: ids.length };
    },
    run(batch) {
      batches.push(batch.map(({ ids }) => ids));
      const rows = batch.map(({ ids }) => Float32Array.of(ids[0], ids.length, ids.at(-2) ?? 0));
      return new Promise((resolve, reject) => running.push((error) => (error ? reject(error) : resolve(rows))));
    },
  };
  const card = create(ModelCardSchema, { ...EMBEDDER_CARD, promptNames: ["query", "passage"] });
  const worker = new EmbedWorker({ embedder, card }, { id: "worker", threads: 1, maxQueue }, new RequestStats());
  async function step(error?) {
    await settle();
    running.shift()?.(error);
    await settle();
  }
  /** Gives the result, and how many batches ended before it came. */
  async function until(promise) {
    let [isSettled, steps] = [false, 0];
    promise.catch(() => {}).then(() => (isSettled = true));
    for (; !isSettled; steps++) await step();
    return { rows: listsOf(await promise), steps };
  }
  const embed = (fields, signal?) => worker.computeRows(embedRequest(fields), rowsContext(signal));
  return { worker, embed, step, until, batches, tokenized };
}

const BULK = range(500).map((number) => numbered(number, 40 + ((number * 37) % 400)));

test("inputs of several clients share batches, by length and within the budget", async () => {
  const { embed, until, batches } = steppedWorker();
  const texts = range(42).map((number) => numbered(number, number % 2 ? 200 : 8));
  const results = texts.map((text) => embed({ texts: [text] }));
  await until(Promise.all(results).then(([first]) => first));
  for (const [number, result] of results.entries()) expect(listsOf(await result)[0][0]).toBe(number);
  // The first two start at once. Then all the short ones go together, with as many long ones as fit.
  expect(batches.map((batch) => batch.length)).toEqual([1, 1, 29, 10, 1]);
  expect(Math.max(...batches.map((batch) => batch.flat().length))).toBeLessThanOrEqual(512);
});

test("a query waits only for the batches in flight, and a stream of queries does not starve a bulk job", async () => {
  const { embed, until, step, batches } = steppedWorker();
  let isDone = false;
  const job = embed({ texts: BULK }).finally(() => (isDone = true));
  await step();
  expect(await until(embed({ texts: ["777"] }))).toEqual({ rows: [[777, 1, 0]], steps: 3 });
  const client = async () => {
    while (!isDone) await embed({ texts: [numbered(999, 1200)] });
  };
  const clients = range(20).map(client);
  const { rows, steps } = await until(job);
  expect(rows.map(([number]) => number)).toEqual(range(500));
  expect(steps).toBeLessThanOrEqual(2 * batches.filter(([ids]) => ids[0] !== 999).length);
  await until(Promise.all(clients).then(() => job));
});

test("the next inputs are tokenized while a batch runs, and a cancelled request's are dropped", async () => {
  const { embed, step, batches, tokenized, worker } = steppedWorker();
  const client = new AbortController();
  const job = embed({ texts: BULK }, client.signal);
  await settle();
  expect(worker.stats.waitingInputs).toBeGreaterThan(0);
  const ahead = tokenized.length;
  expect(ahead).toBeLessThan(50);
  client.abort(new StatorError(Code.Canceled, "the client left"));
  await expect(job).rejects.toMatchObject({ code: Code.Canceled });
  for (const _ of range(3)) await step();
  expect([batches.length, tokenized.length]).toEqual([2, ahead]);
  expect(worker.stats).toMatchObject({ waitingInputs: 0, runningInputs: 0, embeddedInputs: 0 });
});

test("a full queue of bulk work refuses more of it, and still takes a query", async () => {
  const { embed, until } = steppedWorker(1);
  const job = embed({ texts: BULK });
  await expect(embed({ texts: ["1"], bulk: true })).rejects.toMatchObject({ code: Code.ResourceExhausted });
  expect((await until(embed({ texts: ["2"] }))).rows).toEqual([[2, 1, 0]]);
  await until(job);
  expect((await until(embed({ texts: ["3"], bulk: true }))).rows).toEqual([[3, 1, 0]]);
});

test("a batch that fails takes only its own requests with it", async () => {
  const { embed, step, until } = steppedWorker();
  const [lost, other] = [embed({ texts: ["1"] }).catch((error) => error), embed({ texts: ["2"] })];
  await step(new Error("out of memory"));
  expect(await lost).toMatchObject({ message: "out of memory" });
  expect((await until(other)).rows).toEqual([[2, 1, 0]]);
});

test.each([
  [{ inputType: InputType.QUERY }, "query"],
  [{ inputType: InputType.DOCUMENT }, "passage"],
  [{ inputType: InputType.DOCUMENT, promptName: "query" }, "query"],
  [{}, undefined],
])("%o picks the prompt %s", async (fields, promptName) => {
  const { embed, until, tokenized } = steppedWorker();
  await until(embed({ texts: ["1"], ...fields }));
  expect(tokenized).toEqual([{ text: "1", promptName }]);
});

describe("token ids", () => {
  const ids = [1, 10, 11, 12, 13, 2];

  test.each([
    [{}, ids],
    [{ maxTokens: 4, truncation: Truncation.END }, [1, 10, 11, 2]],
    [{ maxTokens: 4, truncation: Truncation.START }, [1, 12, 13, 2]],
  ])("with %o reach the model as %o", async (fields, expected) => {
    const { embed, until, batches } = steppedWorker();
    await until(embed({ tokens: [{ ids }], ...fields }));
    expect(batches).toEqual([[expected]]);
  });

  test.each([
    [[1, 9906, 2], /^tokens\[1] must have ids below the vocabulary size of 5000, got 9906.*check_embedding_ctx_length/],
    [[10, 11], /^tokens\[1] .* must begin with 1 and end with 2.*send text/],
    [[1], /special tokens/],
    [[1, ...new Array(600).fill(7), 2], /^tokens\[1] has 602 tokens, and the limit is 512/],
  ])("that cannot be meant are refused (%#)", async (bad, message) => {
    const { embed, until } = steppedWorker();
    await expect(until(embed({ tokens: [{ ids }, { ids: bad }] }))).rejects.toThrow(message);
  });

  test.each([
    [{ before: [], after: [] }, false],
    [{ before: [1], after: [] }, false],
    [{ before: [1], after: [2] }, true],
    [{ before: [], after: [151_643] }, true],
  ])("that may be tiktoken's are taken only if special tokens prove otherwise: %o, %s", async (special, isTaken) => {
    const { embed, until } = steppedWorker(100, special);
    const tokens = [{ ids: [...special.before, 10, ...special.after] }];
    const outcome = await until(embed({ tokens, checkTokens: true })).catch((error) => error);
    expect(outcome.message).toEqual(isTaken ? undefined : expect.stringContaining("add_special_tokens: false"));
    expect((await until(embed({ tokens }))).rows).toHaveLength(1);
  });
});
