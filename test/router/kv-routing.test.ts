import { afterEach, beforeEach, expect, test } from "vitest";
import { RouterService } from "../../src/gen/stator/v1/router_pb.js";
import { blockHashes } from "../../src/kv/block-hash.js";
import { RouterServer } from "../../src/router/router-server.js";
import { GrpcChannel } from "../../src/rpc/grpc-channel.js";
import { LocalMesh } from "../support/local-mesh.js";
import { postJson } from "../support/requests.js";
import { reciting } from "../support/scripted-model.js";
import { range } from "../support/sim-scheduler.js";
import { meshOf } from "../support/stator-process.js";
import { ask, promptOf } from "./support/ask.js";

let local: LocalMesh;
beforeEach(() => {
  local = new LocalMesh();
});
afterEach(() => local.close());

const FAST = { simSpeedup: 20, prefixPull: "never" };
const workers = (count: number, flags = {}) => Promise.all(range(count).map(() => local.worker({ ...FAST, ...flags })));

/** Waits until a router's index holds as many blocks as the workers say that they do. They must share none. */
async function caughtUp(router) {
  const surplus = async () => {
    const indexed = router.catalog.pools.reduce((sum, pool) => sum + pool.router.view.index.size, 0);
    return (await meshOf(router)).instances.reduce((left, { stats }) => left - stats.cachedBlocks, indexed);
  };
  await expect.poll(surplus).toBe(0);
}

test("by default a prompt returns to the worker that has its prefix, and the response says why", async () => {
  await workers(3);
  const gateway = await local.gateway();
  const homes = [];
  for (const group of range(6)) homes.push((await ask(gateway, promptOf(group))).worker);
  expect(new Set(homes).size).toBe(3);
  for (const group of [4, 1, 1, 5, 0]) {
    const route = expect.stringMatching(/^policy=kv, overlap=96, cost=\d+$/);
    expect(await ask(gateway, promptOf(group, 110))).toMatchObject({ worker: homes[group], cached: 96, route });
  }
});

test("a gateway that starts late learns the caches, and its index follows them through churn", async () => {
  await workers(2, { kvCacheTokens: 512 });
  const first = await local.gateway();
  for (const group of range(30)) await ask(first, promptOf(group));
  const { worker } = await ask(first, promptOf(30));
  const late = await local.gateway();
  await Promise.all([caughtUp(first), caughtUp(late)]);
  expect(await ask(late, promptOf(30))).toMatchObject({ worker, cached: 96 });
  expect(await ask(late, promptOf(0))).toMatchObject({ route: expect.stringContaining("overlap=0,") });
});

test("a worker that restarts on its address with another block size is forgotten, and overlap works again", async () => {
  const [old] = await workers(1);
  const gateway = await local.gateway();
  await workers(1);
  await ask(gateway, promptOf(1), { worker_id: old.id });
  await old.drain();
  const [reborn] = await workers(1, { meshPort: Number(old.address.split(":")[1]), blockSize: 10 });
  expect(await ask(gateway, promptOf(1), { worker_id: reborn.id })).toMatchObject({
    cached: 0,
    route: expect.stringContaining("overlap=0,"),
  });
  await caughtUp(gateway);
  expect(await ask(gateway, promptOf(1, 105))).toMatchObject({ worker: reborn.id, cached: 100 });
});

test("a burst that shares a system prompt spreads over the workers", async () => {
  await workers(3, { simSpeedup: 1 });
  const gateway = await local.gateway();
  const answers = await Promise.all(
    range(24).map((user) => ask(gateway, [...promptOf(1, 800), user], { max_tokens: 200 })),
  );
  const counts = [...new Set(answers.map(({ worker }) => worker))].map(
    (id) => answers.filter(({ worker }) => worker === id).length,
  );
  expect(counts).toHaveLength(3);
  expect(Math.min(...counts)).toBeGreaterThanOrEqual(6);
});

test("tenants with different salts share no cached prefix", async () => {
  await workers(1);
  const gateway = await local.gateway();
  const outcomes = [];
  for (const cache_salt of ["a", "b", undefined, "a"]) outcomes.push(await ask(gateway, promptOf(1), { cache_salt }));
  expect(outcomes.map(({ cached, route }) => [cached, /overlap=(\d+)/.exec(route)[1]])).toEqual([
    [0, "0"],
    [0, "0"],
    [0, "0"],
    [96, "96"],
  ]);
});

test("a request can be pinned, by a field or a header, and a wrong pin is refused", async () => {
  const [home, other] = await workers(2);
  const gateway = await local.gateway();
  expect(await ask(gateway, promptOf(1), { worker_id: home.id })).toMatchObject({
    worker: home.id,
    route: expect.stringContaining("pinned"),
  });
  expect((await ask(gateway, promptOf(1), {}, { headers: { "x-stator-worker": other.id } })).worker).toBe(other.id);
  expect((await ask(gateway, promptOf(1), { worker_id: "nobody" })).error).toMatchObject({ param: "worker_id" });
});

test("workers that send no events are routed to from past decisions", async () => {
  const gateway = await local.gateway();
  for (const _ of range(3))
    await local.custom(
      reciting(() => [5, 6]),
      { blockSize: 16 },
    );
  await expect
    .poll(async () => (await ask(gateway, promptOf(9))).worker && gateway.catalog.pools[0].router.view.index.size)
    .toBeGreaterThan(0);
  const homes = [];
  for (const group of range(3)) homes.push((await ask(gateway, promptOf(group))).worker);
  for (const group of [2, 2, 0, 1]) expect((await ask(gateway, promptOf(group))).worker).toBe(homes[group]);
});

async function standaloneRouter() {
  const open = await local.router();
  return { ...open, bookings: () => open.catalog.pools[0].router.bookings };
}

test("a standalone router answers by gRPC and by plain JSON, and keeps its books", async () => {
  await workers(3);
  const { worker } = await ask(await local.gateway(), promptOf(1));
  const router = await standaloneRouter();
  await caughtUp(router);
  const hashes = blockHashes(promptOf(1), 16);

  for (const address of [router.service.address, router.publicAddress]) {
    const client = new GrpcChannel(address).client(RouterService);
    const found = await client.findBestWorker({ blockHashes: hashes, tokenCount: 100 });
    expect([found.workerId, found.overlapTokens, router.bookings()]).toEqual([worker, 96, 1]);
    await client.updateBooking({ bookingId: found.bookingId, finished: true });
    const elsewhere = await client.findBestWorker({
      blockHashes: hashes,
      tokenCount: 100,
      excludedWorkerIds: [worker],
      dryRun: true,
    });
    expect([elsewhere.workerId === worker, router.bookings()]).toEqual([false, 0]);
    await expect(client.findBestWorker({ blockHashes: hashes, tokenCount: 2 })).rejects.toThrow(
      "block_hashes must have at most 2 items",
    );
  }

  const post = async (path, body) => (await postJson(`${router.url}/v1/${path}`, body)).json();
  const found = await post("find_best_worker", { block_hashes: hashes.map(String), token_count: 100 });
  expect(found).toMatchObject({ worker_id: worker, overlap_tokens: 96 });
  await post("update_booking", { booking_id: found.booking_id, finished: true });
  expect(router.bookings()).toBe(0);
  expect(
    (await post("find_best_worker", { block_hashes: hashes.map(Number), token_count: 100 })).error.message,
  ).toContain("must be decimal strings");

  await new RouterServer(router.catalog, 10).findBestWorker({
    model: "",
    blockHashes: [],
    tokenCount: 5,
    features: [],
  });
  expect(router.bookings()).toBe(1);
  await expect.poll(router.bookings).toBe(0);
});

test("a gateway asks a standalone router, and without it routes by load and counts that", async () => {
  await workers(2);
  const router = await standaloneRouter();
  const gateway = await local.gateway({ remoteRouter: router.service.address });
  const fallbacks = async () =>
    Number(/^stator_router_fallbacks_total (\d+)$/m.exec(await (await fetch(`${gateway.url}/metrics`)).text())[1]);
  await expect.poll(async () => (await ask(gateway, promptOf(9))).route).toContain("policy=remote");
  const before = await fallbacks();
  const { worker } = await ask(gateway, promptOf(1));
  await caughtUp(router);
  expect(await ask(gateway, promptOf(1))).toMatchObject({
    worker,
    route: expect.stringContaining("policy=remote, overlap=96"),
  });
  await expect.poll(router.bookings).toBe(0);
  await router.service.drain();
  expect((await ask(gateway, promptOf(1))).route).toContain("policy=least-loaded");
  expect(await fallbacks()).toBe(before + 1);
});
