import { afterEach, beforeEach, expect, test } from "vitest";
import { Code } from "../../../src/common/stator-error.js";
import { EmbedService } from "../../../src/gen/stator/v1/embed_pb.js";
import { Priority } from "../../../src/gen/stator/v1/generate_pb.js";
import { bind } from "../../../src/rpc/service-binding.js";
import { counting, MemoryMesh } from "../../support/memory-mesh.js";
import { readAnswer, textInput, tokenInput } from "../../support/requests.js";
import { EMBEDDER_CARD, embedRequest, rowsContext, scriptedHandlers } from "../../support/scripted-rows.js";
import { range } from "../../support/sim-scheduler.js";

const capacity = { maxWaiting: 1 };
let mesh: MemoryMesh;
/** What still waits when a test ends would go on asking for a worker. */
let ended: AbortController;
beforeEach(() => {
  mesh = new MemoryMesh();
  ended = new AbortController();
});
afterEach(() => {
  ended.abort();
  mesh.close();
});

/** A worker that gives no first token until it is opened. */
async function gatedWorker(card = {}) {
  let open: () => void;
  const gate = new Promise<void>((resolve) => {
    open = resolve;
  });
  const starts = [];
  const answer = counting(64, () => gate);
  const handler = (start, context) => starts.push(start) && answer(start, context);
  return { ...(await mesh.worker(handler, { capacity, ...card })), open, starts };
}

async function openGateway(options = {}) {
  const { gateway, generate, bookings } = await mesh.gateway(options);
  async function ask(fields = {}, signal = ended.signal) {
    const routes = [];
    const outputs = generate({ input: textInput("Hi"), maxTokens: 3, ...fields }, signal);
    return { ...(await readAnswer(outputs, ({ route }) => routes.push(route))), route: routes[0] };
  }
  const queued = (count) => expect.poll(() => gateway.monitor.queued).toBe(count);
  return { monitor: gateway.monitor, gateway, ask, bookings, queued };
}

test.each([{}, { remote: true }])(
  "a request waits only while all are busy, and goes to the first with room: %o",
  async (options) => {
    const [first, second] = [await gatedWorker(), await gatedWorker()];
    mesh.router();
    const { ask, queued, monitor, bookings } = await openGateway({ router: "least-loaded", ...options });
    const held = [ask(), ask()];
    await expect.poll(() => first.starts.length + second.starts.length).toBe(2);
    const waiting = ask({ priority: Priority.BATCH, tenant: { name: "ann", weight: 2 } });
    await queued(1);
    second.open();
    expect((await waiting).route).toMatchObject({ workerId: second.id, queueDepth: 1, priority: Priority.BATCH });
    expect(second.starts[1]).toMatchObject({ priority: Priority.BATCH, tenant: { name: "ann", weight: 2 } });
    first.open();
    expect((await Promise.all(held)).map(({ route }) => route.queueDepth)).toEqual([0, 0]);
    expect([monitor.queued, bookings()]).toEqual([0, 0]);
  },
);

test("a new worker, of any pool, takes what waits", async () => {
  const { starts } = await gatedWorker();
  const { ask, queued } = await openGateway();
  ask().catch(() => {});
  await expect.poll(() => starts.length).toBe(1);
  const waiting = ask();
  await queued(1);
  const late = await mesh.worker(counting(), { capacity, fingerprint: "other" });
  expect((await waiting).route.workerId).toBe(late.id);
});

test("what waits outlives the restart of the only worker", async () => {
  const only = await gatedWorker();
  const { ask, queued } = await openGateway({ queueRequests: 5 });
  const answers = Promise.all(range(4).map(() => ask()));
  await queued(3);
  only.kill();
  await queued(0);
  await mesh.worker(counting(), { capacity });
  expect((await answers).map(({ tokens }) => tokens.length)).toEqual([3, 3, 3, 3]);
});

test("each bound gives a refusal that says when to retry, and a client that leaves frees its place", async () => {
  const worker = await gatedWorker();
  const { ask, queued, monitor } = await openGateway();
  const held = ask();
  await expect.poll(() => worker.starts.length).toBe(1);
  const leaving = new AbortController();
  const left = ask({}, leaving.signal);
  await queued(1);
  const full = { code: Code.ResourceExhausted, retryAfterSeconds: expect.any(Number) };
  await expect(ask()).rejects.toMatchObject({ ...full, message: expect.stringContaining("limit of 1 requests") });
  leaving.abort();
  await expect(left).rejects.toThrow();
  expect(monitor.queued).toBe(0);
  for (const [options, limit] of [
    [{ queueMemory: 10 }, "limit of 10 bytes"],
    [{ queueTimeoutMs: 20 }, "limit of 0.02 s"],
  ]) {
    const other = await openGateway(options);
    const before = worker.starts.length;
    other.ask().catch(() => {});
    await expect.poll(() => worker.starts.length).toBe(before + 1);
    await expect(other.ask()).rejects.toMatchObject({ ...full, message: expect.stringContaining(limit) });
  }
  worker.open();
  await held;
  expect(monitor.usage.rows).toMatchObject([{ requests: 3, refused: 1, outputTokens: 3 }]);
});

test("usage is the sum of the responses' own, through a failover", async () => {
  const dying = await mesh.worker(counting(64, (made) => (made === 5 ? dying.kill() : undefined)));
  await mesh.worker(counting());
  const { ask, monitor } = await openGateway();
  const answers = await Promise.all(range(6).map((more) => ask({ maxTokens: 10 + more, tenant: { name: "ann" } })));
  const total = (name) => answers.reduce((sum, { finish }) => sum + finish.usage[name], 0);
  expect(monitor.failovers).toBeGreaterThan(0);
  expect(monitor.usage.rows).toMatchObject([
    { keyName: "ann", model: "toy", requests: 6, promptTokens: total("promptTokens"), outputTokens: 75 },
  ]);
});

test("a query does not wait in line behind the parts of bulk work", async () => {
  const handlers = scriptedHandlers(({ bulk }) => (bulk ? new Promise(() => {}) : undefined));
  const card = { ...EMBEDDER_CARD, capacity: { backlogTokens: 8000 } };
  await mesh.worker(counting(), card, { services: [bind(EmbedService, handlers)] });
  const { gateway, monitor } = await openGateway();
  const texts = range(600).map(() => "x".repeat(400));
  for (const _ of range(3)) gateway.computeRows(embedRequest({ texts }), rowsContext(ended.signal)).catch(() => {});
  await expect.poll(() => monitor.queued).toBeGreaterThan(2);
  expect((await gateway.computeRows(embedRequest({ texts: ["1"] }), rowsContext())).routes[0].queueDepth).toBe(0);
});

test("requests to embed wait too, the higher priority first", async () => {
  const [seen, gates] = [[], []];
  const handlers = scriptedHandlers(
    ({ texts, bulk }) => seen.push([texts[0], bulk]) && new Promise((open) => gates.push(open)),
  );
  await mesh.worker(counting(), { ...EMBEDDER_CARD, capacity }, { services: [bind(EmbedService, handlers)] });
  const { gateway, queued } = await openGateway({ queueRequests: 5 });
  const priorities = [Priority.DEFAULT, Priority.BATCH, Priority.INTERACTIVE];
  const results = priorities.map((priority, at) =>
    gateway.computeRows(embedRequest({ texts: [`${at}`], priority }), rowsContext()),
  );
  await queued(2);
  for (const at of range(3)) {
    await expect.poll(() => gates.length).toBe(at + 1);
    gates[at]();
  }
  expect(seen).toEqual([
    ["0", false],
    ["2", false],
    ["1", true],
  ]);
  expect((await Promise.all(results)).map(({ routes }) => routes[0].queueDepth)).toEqual([0, 1, 2]);
});

test.each([
  ["an outside engine that has proved quick is sent more than the backlog that it states", false, 4],
  ["a worker that orders its own work is not", true, 1],
])("%s", async (_, isFair, sent) => {
  let open: () => void;
  const gate = new Promise<void>((resolve) => {
    open = resolve;
  });
  let received = 0;
  const answer = counting(64, () => received > 1 && gate);
  await mesh.worker((start, context) => ++received && answer(start, context), {
    capacity: { backlogTokens: 10, isFair },
  });
  const { ask, queued } = await openGateway();
  const tokens = (length) => ({ input: tokenInput(Array(length).fill(70)) });
  await ask(tokens(20));
  const answers = Array.from({ length: 6 }, () => ask(tokens(10)));
  await queued(6 - sent);
  open();
  expect((await Promise.all(answers)).map(({ tokens }) => tokens.length)).toEqual(Array(6).fill(3));
});
