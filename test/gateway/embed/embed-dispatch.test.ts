import fc from "fast-check";
import { afterEach, beforeEach, describe, expect, test } from "vitest";
import { Code, StatorError } from "../../../src/common/stator-error.js";
import { EmbedService } from "../../../src/gen/stator/v1/embed_pb.js";
import { RouterServer } from "../../../src/router/router-server.js";
import { bind } from "../../../src/rpc/service-binding.js";
import { useAwakeClock } from "../../support/awake-clock.js";
import { counting, MemoryMesh } from "../../support/memory-mesh.js";
import { readAnswer, textInput } from "../../support/requests.js";
import {
  EMBEDDER_CARD,
  embedRequest,
  listsOf,
  numbered,
  RERANKER_CARD,
  rerankRequest,
  rowsContext,
  scriptedHandlers,
  vectorOf,
} from "../../support/scripted-rows.js";
import { range } from "../../support/sim-scheduler.js";

let mesh: MemoryMesh;
let clock: ReturnType<typeof useAwakeClock>;
beforeEach(() => {
  clock = useAwakeClock();
  mesh = new MemoryMesh();
});
afterEach(() => mesh.close());

const sleep = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));
const forEver = () => new Promise(() => {});
const BULK = range(600).map((number) => numbered(number, 100 + ((number * 37) % 400)));
const EXPECTED = BULK.map((text) => vectorOf(text));

/** Assign to `behave` to change what it does before each part. */
async function addWorker(behave = (_request, _context): unknown => undefined, card: object = EMBEDDER_CARD, mark = 1) {
  const state = { behave, parts: [] };
  const handlers = scriptedHandlers((request, context) => {
    if (request.requestId !== "probe") state.parts.push(request);
    return state.behave(request, context);
  }, mark);
  return Object.assign(state, await mesh.worker(counting(), card, { services: [bind(EmbedService, handlers)] }));
}

async function openGateway(options = {}) {
  const open = await mesh.gateway(options);
  const send = (request, signal?) => open.gateway.computeRows(request, rowsContext(signal));
  return { ...open, send, embed: (fields, signal?) => clock.until(send(embedRequest(fields), signal)) };
}

const fault = fc.constantFrom("none", "none", "slow", "killed", "drained", "full", "failing");

test("no input is lost and the order is kept, whatever the batches, losses and refusals", async () => {
  const batch = fc.record({ count: fc.integer({ min: 1, max: 2048 }), longest: fc.nat(600), reranks: fc.boolean() });
  const scripts = fc.array(fc.array(fault, { maxLength: 5 }), { minLength: 1, maxLength: 3 });
  const property = fc.asyncProperty(
    fc.array(batch, { minLength: 1, maxLength: 3 }),
    scripts,
    async (batches, faults) => {
      mesh.close();
      mesh = new MemoryMesh();
      const card = { ...EMBEDDER_CARD, kinds: [...EMBEDDER_CARD.kinds, ...RERANKER_CARD.kinds] };
      for (const script of faults.map((each) => [...each])) {
        const start = async () => {
          const worker = await addWorker(async () => {
            const next = script.shift();
            if (next === "slow") await sleep(300);
            if (next === "full") throw new StatorError(Code.ResourceExhausted, "full");
            if (next === "failing") throw new Error("out of memory");
            if (next !== "killed" && next !== "drained") return;
            if (next === "killed") worker.kill();
            else await worker.drain();
            setTimeout(start, 200);
            throw new StatorError(Code.Unavailable, "draining");
          }, card);
        };
        await start();
      }
      const { send, bookings } = await openGateway({ maxFailovers: 15 });
      const results = batches.map(async ({ count, longest, reranks }) => {
        const texts = range(count).map((number) => numbered(number, (number * 7919) % (longest + 1)));
        const rows = await send(reranks ? rerankRequest({ documents: texts }) : embedRequest({ texts }));
        expect(listsOf(rows).join()).toBe(texts.map((text) => vectorOf(text).slice(0, reranks ? 1 : 3)).join());
        expect(rows.promptTokens).toBe(count);
      });
      await clock.until(Promise.all(results));
      expect(bookings()).toBe(0);
      await clock.advance(200);
    },
  );
  await fc.assert(property, { numRuns: 25 });
});

test("a batch goes to the workers as they have room, in parts of similar length", async () => {
  const [quick, slow] = [await addWorker(() => sleep(100)), await addWorker(() => sleep(400))];
  const { embed, gateway } = await openGateway({ router: "round-robin" });
  const texts = [...BULK, ...BULK, ...BULK];
  const rows = await embed({ texts, requestId: "bulk", dimensions: 2 });
  expect(rows.routes.map(({ workerId }) => workerId).sort()).toEqual([quick.id, slow.id]);
  expect(quick.parts.length).toBeGreaterThan(2 * slow.parts.length);
  for (const part of [...quick.parts, ...slow.parts]) {
    expect(part).toMatchObject({ bulk: true, packed: true, dimensions: 0, requestId: "bulk", model: "vectors" });
    expect(part.texts[0].length - part.texts.at(-1).length).toBeLessThan(40);
  }
  expect(gateway.monitor.recent).toMatchObject([{ model: "vectors", outcome: "ok", inputs: 1800, promptTokens: 1800 }]);
  expect(gateway.monitor.statsOf("vectors")).toMatchObject({ embeddedInputs: 1800, promptTokens: 1800 });
});

test("a query goes straight past a bulk job, which has only a few parts on a worker, and ends with its client", async () => {
  const signals = [];
  const worker = await addWorker(({ bulk }, { signal }) => bulk && signals.push(signal) && forEver());
  const { send, embed, bookings, gateway } = await openGateway();
  const client = new AbortController();
  const job = send(embedRequest({ texts: BULK }), client.signal).catch((error) => error);
  expect(listsOf(await embed({ texts: ["7"] }))).toEqual([[7, 1, 1]]);
  client.abort(new StatorError(Code.Canceled, "the client left"));
  expect(await clock.until(job)).toMatchObject({ code: Code.Canceled });
  expect(signals.map(({ aborted }) => aborted)).toEqual([true, true, true]);
  expect(worker.parts).toHaveLength(4);
  expect(bookings()).toBe(0);
  expect(gateway.monitor.recent.map(({ outcome }) => outcome)).toEqual(["ok", "cancelled"]);
});

test("the parts on a hung worker are done elsewhere, and it comes back when a probe passes", async () => {
  const [hung] = [await addWorker(forEver), await addWorker(() => sleep(100))];
  const { embed, catalog, gateway } = await openGateway();
  expect(listsOf(await embed({ texts: BULK }))).toEqual(EXPECTED);
  expect(gateway.monitor.statsOf("vectors")).toMatchObject({ setAsides: 1, losses: hung.parts.length });
  expect(catalog.pools[0].ready).toHaveLength(1);
  hung.behave = () => undefined;
  await clock.advance(125_000);
  expect(catalog.pools[0].ready).toHaveLength(2);
});

test("vectors of two fingerprints are never mixed, and a request starts again if its pool goes", async () => {
  const old = await addWorker(() => sleep(100));
  const { send } = await openGateway();
  const job = send(embedRequest({ texts: BULK }));
  await addWorker(undefined, { ...EMBEDDER_CARD, fingerprint: "second" }, 2);
  await clock.advance(200);
  expect(old.parts.length).toBeGreaterThan(3);
  await old.drain();
  const rows = await clock.until(job);
  expect(listsOf(rows)).toEqual(BULK.map((text) => vectorOf(text, 2)));
  expect(rows).toMatchObject({ promptTokens: 600, routes: [{ fingerprint: "second" }] });
});

test("a refusal names the input by its place in the client's request", async () => {
  await addWorker(({ texts }) => {
    const at = texts.findIndex((text) => text.startsWith("421 "));
    if (at >= 0) throw new StatorError(Code.InvalidArgument, `texts[${at}] has 9 tokens`);
  });
  const { embed, bookings } = await openGateway();
  await expect(embed({ texts: BULK })).rejects.toMatchObject({
    field: "texts[421]",
    message: "texts[421] has 9 tokens",
  });
  expect(bookings()).toBe(0);
});

test("a part that ends every worker is given up, and a full worker is a refusal for a query", async () => {
  const worker = await addWorker(() => Promise.reject(new Error("out of memory")));
  const { embed } = await openGateway({ maxFailovers: 1 });
  await expect(embed({ texts: BULK })).rejects.toMatchObject({ code: Code.Aborted });
  worker.behave = () => Promise.reject(new StatorError(Code.ResourceExhausted, "full"));
  await expect(embed({ texts: ["1"] })).rejects.toMatchObject({ code: Code.ResourceExhausted });
});

test.each([
  ["too few vectors", { embeddings: [{ values: [1, 2, 3] }] }, Code.Internal],
  ["short vectors", { packed: new Uint8Array(16) }, Code.Internal],
  ["what is not a number", { packed: new Uint8Array(24).fill(255) }, Code.DataLoss],
])("a worker that gives %s is not believed", async (_, response, code) => {
  await mesh.worker(counting(), EMBEDDER_CARD, { services: [bind(EmbedService, { embed: () => response })] });
  await expect((await openGateway()).embed({ texts: ["a", "b"] })).rejects.toMatchObject({ code });
});

describe("beside a chat model", () => {
  let open;
  beforeEach(async () => {
    await Promise.all([mesh.worker(counting()), addWorker(), addWorker(undefined, RERANKER_CARD)]);
    open = await openGateway();
  });

  test("a request with no model gets the only one of its kind", async () => {
    const { embed, send, generate, catalog } = open;
    expect((await embed({ texts: ["a"] })).routes[0].model).toBe("vectors");
    expect((await send(rerankRequest({ documents: ["a"] }))).routes[0].model).toBe("scores");
    expect((await readAnswer(generate({ input: textInput("a"), maxTokens: 2 }))).tokens).toHaveLength(2);
    const find = (model) =>
      new RouterServer(catalog).findBestWorker({ model, tokenCount: 1, dryRun: true, blockHashes: [], features: [] });
    expect((await find("")).workerId).toBe("worker-0");
    await expect(find("vectors")).rejects.toThrow("only makes embeddings");
    await addWorker(undefined, { ...EMBEDDER_CARD, name: "more" });
    await expect(embed({ texts: ["a"] })).rejects.toThrow('model must be one of "more", "vectors"');
  });

  test("a model that is asked for another kind of work says what it does", async () => {
    const { embed, send, generate } = open;
    await expect(embed({ model: "toy", texts: ["a"] })).rejects.toMatchObject({
      code: Code.InvalidArgument,
      message: 'model must be one that makes embeddings, such as "vectors", got "toy", which only generates text',
    });
    await expect(send(rerankRequest({ model: "vectors", documents: ["a"] }))).rejects.toThrow(
      /reranks.*only makes embed/,
    );
    await expect(readAnswer(generate({ model: "scores", input: textInput("a") }))).rejects.toThrow(/only reranks/);
  });
});
