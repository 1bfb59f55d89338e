import { create } from "@bufbuild/protobuf";
import { afterEach, beforeEach, describe, expect, test, vi } from "vitest";
import { Code, StatorError } from "../../src/common/stator-error.js";
import { KvEventKind, KvEventService, SubscribeResponseSchema } from "../../src/gen/stator/v1/kv_event_pb.js";
import { ModelInput } from "../../src/gen/stator/v1/model_card_pb.js";
import { Role } from "../../src/gen/stator/v1/register_pb.js";
import { describeMesh } from "../../src/mesh/mesh-status.js";
import { routerMetrics } from "../../src/router/router-metrics.js";
import { bind } from "../../src/rpc/service-binding.js";
import { renderMetrics } from "../../src/telemetry/metrics.js";
import { useAwakeClock } from "../support/awake-clock.js";
import { counting, MemoryMesh, tokenAt } from "../support/memory-mesh.js";
import { readAnswer, textInput, tokenInput } from "../support/requests.js";
import { range } from "../support/sim-scheduler.js";

let mesh: MemoryMesh;
let clock: ReturnType<typeof useAwakeClock>;
beforeEach(() => {
  clock = useAwakeClock();
  mesh = new MemoryMesh();
});
afterEach(() => mesh.close());

const sleep = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));
const forEver = () => new Promise(() => {});
const CARD = { contextLength: 4096, blockSize: 4 };
const request = { input: tokenInput([1, 2, 3]), maxTokens: 12 };
const EXPECTED = range(12, 3).map(tokenAt);

/** A worker that does `behave(made)` before each token. Assign to `behave` to change it. */
async function addWorker(behave = (_made: number): unknown => undefined, card = {}, record = {}) {
  const state = { behave, starts: [] };
  const handler = (start, context) => {
    if (!start.requestId.startsWith("probe")) state.starts.push(start);
    return counting(4096, (made) => state.behave(made))(start, context);
  };
  return Object.assign(state, await mesh.worker(handler, { ...CARD, ...card }, record));
}

const healthy = (count: number, behave?) => Promise.all(range(count).map(() => addWorker(behave)));
const askAll = (generate, count: number, fields = {}) =>
  clock.until(Promise.all(range(count).map(() => readAnswer(generate({ ...request, ...fields })))));
const statusOf = async ({ id }) => (await describeMesh(mesh.peers)).instances.find((status) => status.id === id);
const setAsides = () => mesh.logs.filter(({ message }) => message.endsWith("is set aside"));

describe.each([
  ["never yields", "hung", () => forEver()],
  ["hangs after a few tokens", "hung", (made) => made === 3 && forEver()],
  ["fails every request", "failing", () => Promise.reject(new Error("out of memory"))],
  ["refuses every request", "failing", () => Promise.reject(new StatorError(Code.Unavailable, "no engine"))],
  ["is 20 times slower", "slow", () => sleep(2000)],
])("one worker of four that %s", (_, reason, behave) => {
  test.each([false, true])("is set aside, and comes back when mended (remote router: %s)", async (remote) => {
    const [bad] = await Promise.all([addWorker(behave), healthy(3, () => sleep(100))]);
    if (remote) mesh.router();
    const { generate, gateway, catalog, bookings, placer } = await mesh.gateway({ remote });
    const answers = [];
    // New requests keep coming, so that a first token is never long ago.
    for (let second = 0; setAsides().length === 0 && second < 90; second++) {
      answers.push(...range(4).map(() => readAnswer(generate(request))));
      await clock.advance(1000);
    }
    for (const { tokens } of await clock.until(Promise.all(answers), 5000)) expect(tokens).toEqual(EXPECTED);
    expect(setAsides()).toMatchObject([{ level: "warn", message: `${bad.id} is set aside`, reason }]);
    expect(await statusOf(bad)).toMatchObject({ state: "set-aside", setAside: { reason } });
    const metrics = await renderMetrics([...gateway.monitor.metrics("stator"), ...routerMetrics(catalog)]);
    expect(metrics).toMatch(/^stator_set_asides_total\{model="toy"\} 1$/m);
    expect(metrics).toMatch(/^stator_router_set_aside_workers\{model="toy"\} 1$/m);

    bad.starts.length = 0;
    await clock.advance(20_000);
    await askAll(generate, 12);
    expect([bad.starts.length, bookings(), placer?.fallbacks ?? 0]).toEqual([0, 0, 0]);

    bad.behave = () => sleep(100);
    await clock.until(mesh.peers.changes.until(() => [...mesh.peers].every(({ setAside }) => !setAside)));
    await askAll(generate, 12);
    expect(bad.starts.length).toBeGreaterThan(0);
  });
});

test("a hung worker is found even if every client gives up after a few seconds", async () => {
  const [bad] = await Promise.all([addWorker(forEver), healthy(1)]);
  const { generate } = await mesh.gateway();
  for (const _ of range(5)) {
    const leave = new AbortController();
    const answer = readAnswer(generate({ ...request, workerId: bad.id }, leave.signal)).catch(() => {});
    await clock.advance(3000);
    leave.abort();
    await answer;
  }
  expect(await statusOf(bad)).toMatchObject({ state: "set-aside" });
});

test("a hung worker that takes text loses a request that has not begun", async () => {
  const card = { input: ModelInput.TEXT };
  const bad = await mesh.worker(() => ({ [Symbol.asyncIterator]: () => ({ next: forEver }) }), card);
  await mesh.worker(async function* () {
    yield { text: "Hello" };
  }, card);
  const { generate } = await mesh.gateway();
  const [{ text }] = await askAll(generate, 1, { input: textInput("Hi"), workerId: bad.id });
  expect([text, (await statusOf(bad)).state]).toEqual(["Hello", "set-aside"]);
});

test("a long prefill is not a hang, though a probe waits behind it", async () => {
  const prefill = sleep(100_000);
  const [busy] = await Promise.all([addWorker(() => prefill), healthy(1)]);
  const { generate } = await mesh.gateway();
  const [answer] = await askAll(generate, 1, { input: tokenInput(Array(3000).fill(1)), workerId: busy.id });
  expect([answer.workers, setAsides()]).toEqual([[busy.id], []]);
});

test("nor is one that follows a request whose client gave up", async () => {
  const [busy] = await Promise.all([addWorker(forEver), healthy(1)]);
  const { generate } = await mesh.gateway();
  const leave = new AbortController();
  readAnswer(generate({ ...request, workerId: busy.id }, leave.signal)).catch(() => {});
  await clock.advance(2000);
  leave.abort();
  const checks = vi.spyOn(
    [...mesh.peers].find(({ id }) => id === busy.id),
    "confirmAlive",
  );
  await clock.advance(10_000);
  const idleChecks = checks.mock.calls.length;
  const prefill = sleep(60_000);
  busy.behave = () => prefill;
  const [answer] = await askAll(generate, 1, { input: tokenInput(Array(3000).fill(1)), workerId: busy.id });
  expect([answer.workers, setAsides(), idleChecks]).toEqual([[busy.id], [], 0]);
});

test("nor one that follows cache hits which the worker did not report", async () => {
  const [busy] = await Promise.all([addWorker(), healthy(1)]);
  const { generate } = await mesh.gateway();
  const ask = async (token, prefillMs) => {
    const prefill = sleep(prefillMs);
    busy.behave = () => prefill;
    return (await askAll(generate, 1, { input: tokenInput(Array(3000).fill(token)), workerId: busy.id }))[0];
  };
  await ask(1, 30_000);
  for (const _ of range(20)) await ask(1, 100);
  expect([(await ask(2, 30_000)).workers, setAsides()]).toEqual([[busy.id], []]);
});

test("nor is a wait behind other gateways' work, which shows in the cache's events", async () => {
  const othersDone = sleep(60_000);
  async function* subscribe() {
    yield create(SubscribeResponseSchema, { epoch: "e", snapshot: {} });
    for (let id = 1n; ; id++) {
      await sleep(1000);
      yield { epoch: "e", events: [{ id, kind: KvEventKind.STORED, blockHashes: [id] }] };
    }
  }
  const busy = await addWorker(() => othersDone, {}, { services: [bind(KvEventService, { subscribe })] });
  await healthy(1);
  const { generate } = await mesh.gateway();
  const [answer] = await askAll(generate, 1, { workerId: busy.id });
  expect([answer.workers, setAsides()]).toEqual([[busy.id], []]);
});

test("a slow worker is set aside without waiting for probes that sit in its queue", async () => {
  const queued = (start, context) =>
    counting(4096, (made) => sleep(start.requestId === "probe" && made === 0 ? 100_000 : 2000))(start, context);
  const [slow, [quick]] = await Promise.all([mesh.worker(queued, CARD), healthy(1, () => sleep(100))]);
  const { generate } = await mesh.gateway();
  const answers = [slow, quick].map(({ id }) => readAnswer(generate({ ...request, maxTokens: 50, workerId: id })));
  await clock.advance(25_000);
  expect(setAsides()).toMatchObject([{ reason: "slow", cause: expect.stringMatching(/^a probe took over \d+ ms/) }]);
  await clock.until(Promise.all(answers));
});

test("a worker whose steps are long because it computes a long prompt is not slow", async () => {
  let isPrefilling = true;
  const prefill = sleep(70_000).then(() => {
    isPrefilling = false;
  });
  const handler = (start, context) =>
    counting(4096, async () => {
      if (start.input.value.ids.length > 1000) await prefill;
      await sleep(isPrefilling ? 2000 : 100);
    })(start, context);
  const [busy, [calm]] = await Promise.all([mesh.worker(handler, CARD), healthy(1, () => sleep(100))]);
  const { generate } = await mesh.gateway();
  const others = [busy, calm].map(({ id }) => readAnswer(generate({ ...request, maxTokens: 200, workerId: id })));
  await askAll(generate, 1, { input: tokenInput(Array(3000).fill(1)), workerId: busy.id });
  await clock.until(Promise.all(others));
  expect(setAsides()).toEqual([]);
});

test("a worker that takes text and fails every probe is tried again after one late answer", async () => {
  async function* picky({ input }) {
    await sleep(JSON.parse(input.value).waitMs);
    yield { text: "Hello" };
  }
  const card = { input: ModelInput.TEXT };
  const [late] = [await mesh.worker(picky, card), await mesh.worker(picky, card)];
  const { generate } = await mesh.gateway();
  await askAll(generate, 1, { input: textInput('{"waitMs":15000}'), workerId: late.id });
  expect((await statusOf(late)).state).toBe("set-aside");
  await clock.advance(65_000);
  expect((await statusOf(late)).state).toBe("ready");
});

test("a request that is slow on every worker is not passed round until it fails", async () => {
  await healthy(6, (made) => made === 0 && sleep(70_000));
  const [{ tokens }] = await askAll((await mesh.gateway()).generate, 1);
  expect(tokens).toEqual(EXPECTED);
});

test("the last worker is used however slow it is, and a slow one still takes what only it can", async () => {
  const [slow, quick] = [await addWorker(() => sleep(2000)), await addWorker(() => sleep(100))];
  const { generate, catalog } = await mesh.gateway();
  while (setAsides().length === 0) await askAll(generate, 4);
  expect((await askAll(generate, 1, { workerId: slow.id }))[0].workers).toEqual([slow.id]);
  quick.kill();
  expect(catalog.models).toEqual(["toy"]);
  expect((await askAll(generate, 1))[0]).toMatchObject({ tokens: EXPECTED, workers: [slow.id] });
});

test("when the last worker hangs the model is not ready, and its answers wait for the next", async () => {
  const bad = await addWorker((made) => made === 5 && forEver());
  const { generate, catalog, gateway } = await mesh.gateway();
  gateway.watchdog.onHopeless = vi.fn();
  const answer = readAnswer(generate(request));
  await clock.advance(70_000);
  expect(catalog.models).toEqual([]);
  await expect(askAll(generate, 1)).rejects.toThrow(
    `has no ready worker: ${bad.id} is set aside, as it gave no output`,
  );
  const next = await addWorker();
  expect(await clock.until(answer, 1000)).toMatchObject({ tokens: EXPECTED, workers: [bad.id, next.id] });
  expect(gateway.watchdog.onHopeless).not.toHaveBeenCalled();
  await clock.advance(300_000);
  expect(gateway.watchdog.onHopeless.mock.lastCall[0].id).toBe(bad.id);
});

test("a request does not wait for a prefill worker that has hung", async () => {
  const record = (role) => ({ role, kvTransferAddress: "kv:1" });
  const prefill = await addWorker(forEver, {}, record(Role.PREFILL));
  const decode = (start, context) => counting(4096, () => start.prefillWorker && forEver())(start, context);
  await mesh.worker(decode, CARD, record(Role.DECODE));
  const { generate } = await mesh.gateway();
  const [{ tokens }] = await askAll(generate, 1, { input: tokenInput(range(23)) });
  expect([tokens, setAsides().map(({ message }) => message)]).toEqual([EXPECTED, [`${prefill.id} is set aside`]]);
});

test("a gateway that is stopped six times blames no worker, and loses no answer", async () => {
  await healthy(2, () => sleep(1000));
  const { generate, gateway } = await mesh.gateway();
  const answer = readAnswer(generate({ ...request, maxTokens: 40 }));
  for (const _ of range(6)) {
    await clock.advance(3000);
    await clock.pause(30_000);
    mesh.network.dropConnections();
  }
  expect((await clock.until(answer)).tokens).toEqual(range(40, 3).map(tokenAt));
  expect(mesh.logs.filter(({ level }) => level === "warn")).toEqual([]);
  expect(gateway.monitor.statsOf("toy").losses).toBe(0);
});

describe("behind a proxy", () => {
  test("a worker stays ready when its health watch is cut", async () => {
    const [worker] = await healthy(1);
    const changed = vi.fn();
    mesh.peers.changes.listen(changed);
    for (const _ of range(3)) {
      await clock.advance(15_000);
      mesh.network.cut(worker.address, "Watch");
    }
    await clock.advance(100);
    expect([changed.mock.calls, mesh.logs]).toEqual([[], []]);
    worker.health.serving = false;
    await clock.advance(100);
    expect((await statusOf(worker)).state).toBe("draining");
  });

  test("a frozen worker is noticed though its connection stays open", async () => {
    const [frozen, other] = await healthy(2, () => sleep(200));
    const { generate } = await mesh.gateway();
    const answer = readAnswer(generate({ ...request, workerId: frozen.id }));
    await clock.advance(1000);
    mesh.network.freeze(frozen.address);
    expect(await clock.until(answer, 8000)).toMatchObject({ tokens: EXPECTED, workers: [frozen.id, other.id] });
    expect((await statusOf(frozen)).state).toBe("unreachable");
  });
});

test("clients that have stopped reading are no load on a worker that has finished their answers", async () => {
  const [first, second] = await healthy(2, () => sleep(100));
  const { generate, bookings } = await mesh.gateway({ router: "least-loaded" });
  const long = { ...request, input: tokenInput(Array(2000).fill(1)), workerId: first.id };
  await clock.until(Promise.all(range(4).map(() => generate(long).next())));
  await clock.advance(2000);
  expect(bookings()).toBe(0);
  first.starts.length = 0;
  await askAll(generate, 80);
  expect([first.starts.length, second.starts.length]).toEqual([40, 40]);
});

test("when 92 of 100 workers die, they are redialled at a bounded rate and the rest serve on", async () => {
  const workers = [];
  for (const _ of range(100)) workers.push(await addWorker(() => sleep(100)));
  const { generate, catalog } = await mesh.gateway({ router: "round-robin" });
  const answers = Promise.all(range(100).map(() => readAnswer(generate(request))));
  await clock.advance(300);
  const dialsBefore = mesh.network.dials;
  for (const worker of workers.slice(8)) worker.kill({ unnoticed: true });
  await clock.advance(10_000);
  for (const { tokens } of await answers) expect(tokens).toEqual(EXPECTED);
  expect(catalog.pools[0].ready).toHaveLength(8);
  // About 600, give or take the jitter. Each peer's own backoff alone would make twice as many.
  expect(mesh.network.dials - dialsBefore).toBeLessThan(700);
});

test("the catalog follows the loss of 200 workers in far fewer passes", async () => {
  const workers = [];
  for (const _ of range(201)) workers.push(await addWorker(() => sleep(100)));
  const { catalog } = await mesh.gateway({ router: "round-robin" });
  let passes = 0;
  catalog.changes.listen(() => passes++);
  for (const worker of workers.slice(1)) worker.kill({ unnoticed: true });
  await clock.advance(100);
  expect(catalog.pools[0].ready).toHaveLength(1);
  expect(passes).toBeLessThan(50);
});

test("a worker whose logits are never numbers is set aside, though each such error is final", async () => {
  const [bad] = await Promise.all([addWorker(() => Promise.reject(new StatorError(Code.DataLoss, "NaN"))), healthy(1)]);
  const { generate } = await mesh.gateway();
  for (const _ of range(3)) await expect(askAll(generate, 1, { workerId: bad.id })).rejects.toThrow("NaN");
  await clock.advance(1000);
  expect(await statusOf(bad)).toMatchObject({ state: "set-aside", setAside: { reason: "failing" } });
});
