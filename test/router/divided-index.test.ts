import fc from "fast-check";
import { afterEach, beforeEach, expect, test } from "vitest";
import { IndexService } from "../../src/gen/stator/v1/index_pb.js";
import { Role } from "../../src/gen/stator/v1/register_pb.js";
import { RouterService } from "../../src/gen/stator/v1/router_pb.js";
import { blockHashes } from "../../src/kv/block-hash.js";
import { ownerOf } from "../../src/router/divided/index-shares.js";
import { GrpcChannel } from "../../src/rpc/grpc-channel.js";
import { bind } from "../../src/rpc/service-binding.js";
import { LocalMesh } from "../support/local-mesh.js";
import { reciting } from "../support/scripted-model.js";
import { range } from "../support/sim-scheduler.js";
import { ask, promptOf } from "./support/ask.js";

let local: LocalMesh;
beforeEach(() => {
  local = new LocalMesh();
});
afterEach(() => local.close());

const DIVIDED = { remoteRouter: "discover" };
const many = (count: number, start) => Promise.all(range(count).map(start));
const workers = (count: number, flags = {}) =>
  many(count, () => local.worker({ simSpeedup: 20, prefixPull: "never", ...flags }));
const poolOf = ({ catalog }) => catalog.pools[0];
const followedBy = (server) => poolOf(server).indexed.map(({ peer }) => peer.id);
const blocksIn = (servers) => servers.reduce((sum, server) => sum + poolOf(server).router.view.index.size, 0);
const fallbacksOf = async ({ url }) =>
  Number(/^stator_router_fallbacks_total (\d+)$/m.exec(await (await fetch(`${url}/metrics`)).text())[1]);

test("each worker's events go to one router and to no gateway, and prompts find their caches through any gateway", async () => {
  const [ids, routers] = [(await workers(6)).map(({ id }) => id), await many(3, () => local.router())];
  const [first, second] = await many(2, () => local.gateway(DIVIDED));
  expect(routers.flatMap(followedBy).sort()).toEqual(ids.toSorted());
  for (const [group, worker_id] of ids.entries()) await ask(first, promptOf(group), { worker_id });
  await expect.poll(() => blocksIn(routers)).toBe(6 * 6);

  const route = expect.stringContaining("policy=kv, overlap=96,");
  for (const [group, worker] of ids.entries())
    expect(await ask(second, promptOf(group, 105))).toMatchObject({ worker, cached: 96, route });
  expect([blocksIn([first, second]), await fallbacksOf(second)]).toEqual([0, 0]);

  const watchedBy = (router) => poolOf(router).members.flatMap(({ id, isWatched }) => (isWatched ? [id] : []));
  expect(routers.map(watchedBy).map((own) => own.sort())).toEqual(routers.map(followedBy).map((own) => own.sort()));

  // A front end of its own may ask any router about any worker.
  const client = new GrpcChannel(routers[0].service.address).client(RouterService);
  for (const [group, workerId] of ids.entries()) {
    const request = { blockHashes: blockHashes(promptOf(group), 16), tokenCount: 100, dryRun: true };
    expect(await client.findBestWorker(request)).toMatchObject({ workerId, overlapTokens: 96 });
  }
  expect(watchedBy(routers[0]).sort()).toEqual(ids.toSorted());
});

test("routers that go fail no request, and the rest take their shares over", async () => {
  const ids = (await workers(4)).map(({ id }) => id);
  const routers = await many(3, () => local.router());
  const gateway = await local.gateway(DIVIDED);
  for (const [group, worker_id] of ids.entries()) await ask(gateway, promptOf(group), { worker_id });

  const during = many(20, (group) => ask(gateway, promptOf(group % 4), { cache_salt: "other" }));
  await Promise.all(routers.slice(1).map(({ service }) => service.drain(0)));
  expect((await during).filter(({ error }) => error)).toEqual([]);
  await expect.poll(() => followedBy(routers[0]).length).toBe(4);
  const cacheOf = (id) => poolOf(routers[0]).targetById(id).reported;
  for (const id of ids) await expect.poll(() => cacheOf(id)).toBeDefined();
  const late = await local.gateway(DIVIDED);
  for (const [group, worker] of ids.entries()) expect(await ask(late, promptOf(group))).toMatchObject({ worker });

  await routers[0].service.drain(0);
  await expect.poll(() => poolOf(gateway).targetById(ids[0]).following).toBe("load");
  const before = await fallbacksOf(gateway);
  expect((await ask(gateway, promptOf(0))).route).toContain("policy=least-loaded");
  expect(await fallbacksOf(gateway)).toBe(before + 1);
});

test("a router that answers nothing delays one look-up, and is then not asked", async () => {
  await workers(1);
  let asked = 0;
  const silent = bind(IndexService, {
    // biome-ignore lint/correctness/useYield: it must never answer
    async *lookUp(requests) {
      for await (const { prompts } of requests) asked += prompts.length;
    },
  });
  const options = { role: Role.ROUTER, servesIndex: true, services: [silent] };
  await local.mesh.serve(
    "dynamo.router.generate",
    reciting(() => []),
    options,
  );
  const gateway = await local.gateway(DIVIDED);
  for (const group of range(3)) expect((await ask(gateway, promptOf(group))).route).toContain("least-loaded");
  expect([asked, await fallbacksOf(gateway)]).toEqual([1, 3]);
});

test.for([
  ["discovered routers", () => "discover"],
  ["one router", ({ service }) => service.address],
])("through %s, a worker pulls a prefix from another", async ([, flagOf]) => {
  const [holder] = await workers(2, { prefixPull: "always" });
  const routers = await many(2, () => local.router({ prefillWeight: 0 }));
  const gateway = await local.gateway({ remoteRouter: flagOf(routers[0]), prefillWeight: 0 });
  await ask(gateway, promptOf(1, 400), { worker_id: holder.id });
  await expect.poll(() => blocksIn(routers)).toBe(25);
  // With no weight on the cache, the picks take turns.
  const answers = [];
  for (const _ of range(4)) answers.push(await ask(gateway, promptOf(1, 405)));
  expect(answers.find(({ worker }) => worker !== holder.id)).toMatchObject({ cached: 400 });
});

test("prefill workers are picked by their caches too", async () => {
  await workers(1, { role: "decode", kvCacheTokens: 512 });
  const prefillers = await workers(3, { role: "prefill" });
  const routers = await many(2, () => local.router());
  const gateway = await local.gateway(DIVIDED);
  let turn = 100;
  // A new ending, or the decode worker might have all of it.
  const prefillerOf = async (group) =>
    /prefill=([\w-]+)/.exec((await ask(gateway, [...promptOf(group, 400), ...range(40, 100 * turn++)])).route)[1];
  const homes = [];
  for (const group of range(3)) homes.push(await prefillerOf(group));
  expect(prefillers.map(({ id }) => id)).toEqual(expect.arrayContaining(homes));
  await expect.poll(() => blocksIn(routers)).toBeGreaterThanOrEqual(75);
  for (const group of [1, 0, 1, 0]) expect(await prefillerOf(group)).toBe(homes[group]);
});

test("a gateway learns from the routers what other gateways have running, and who sends no events", async () => {
  const [worker] = await workers(1, { simSpeedup: 1 });
  for (const _ of range(3))
    await local.custom(
      reciting(() => [5, 6]),
      { blockSize: 16 },
    );
  await many(2, () => local.router());
  const [busy, watching] = [await local.gateway(), await local.gateway(DIVIDED)];
  const guessing = watching.catalog.pools.find(({ card }) => card.name === "custom");
  const custom = (group) => ask(watching, promptOf(group), { model: "custom" });
  await expect
    .poll(
      async () =>
        (await custom(9)) && guessing.ready.every((peer) => guessing.router.view.isGuessed(guessing.targetOf(peer))),
    )
    .toBe(true);
  const { worker: home } = await custom(1);
  for (const _ of range(3)) expect(await custom(1)).toMatchObject({ worker: home });

  const pool = watching.catalog.pools.find((other) => other !== guessing);
  const leave = new AbortController();
  const fields = { model: pool.card.name, max_tokens: 4000, ignore_eos: true };
  ask(busy, promptOf(1), fields, { signal: leave.signal }).catch(() => {});
  await expect.poll(() => pool.targetById(worker.id).requests).toBe(1);
  leave.abort();
  await expect.poll(() => pool.targetById(worker.id).requests).toBe(0);
});

test("a gateway that routes by load follows load and no cache", async () => {
  const [worker] = await workers(1, { simSpeedup: 1 });
  const [busy, watching] = [await local.gateway(), await local.gateway({ router: "least-loaded" })];
  const target = poolOf(watching).targetById(worker.id);
  const leave = new AbortController();
  ask(busy, promptOf(1), { max_tokens: 4000, ignore_eos: true }, { signal: leave.signal }).catch(() => {});
  await expect.poll(() => target.requests).toBe(1);
  // Blocks of the answer, which the watchdog takes for progress.
  await expect.poll(() => target.storedEvents).toBeGreaterThan(1);
  leave.abort();
  await expect.poll(() => target.requests).toBe(0);
  expect(blocksIn([watching])).toBe(0);
});

test("hashes that are not whole are refused by name", async () => {
  const { service } = await local.router();
  async function* requests() {
    yield { prompts: [{ model: "a", hashes: [{ blockSize: 16, blockHashes: new Uint8Array(9) }] }] };
  }
  const responses = new GrpcChannel(service.address).client(IndexService).lookUp(requests());
  await expect(responses[Symbol.asyncIterator]().next()).rejects.toThrow("block_hashes must be a multiple of 8 bytes");
});

test("a router that leaves moves only its own workers", () => {
  const ids = fc.uniqueArray(fc.stringMatching(/^[a-z0-9]{1,8}$/), { minLength: 2, maxLength: 8 });
  fc.assert(
    fc.property(ids, ids, (routers, workerIds) => {
      for (const id of workerIds) {
        const owner = ownerOf(id, routers);
        expect(ownerOf(id, routers.toReversed())).toBe(owner);
        if (owner !== routers[0]) expect(ownerOf(id, routers.slice(1))).toBe(owner);
      }
    }),
  );
});
