import { once } from "node:events";
import { afterEach, beforeEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { KvTransferService } from "../../../src/gen/stator/v1/kv_transfer_pb.js";
import { Code, connect, GatewayClient } from "../../../src/index.js";
import { blockChecksum } from "../../../src/kv/block-checksum.js";
import { blockHashes } from "../../../src/kv/block-hash.js";
import { GrpcChannel } from "../../../src/rpc/grpc-channel.js";
import { GrpcServer } from "../../../src/rpc/grpc-server.js";
import { bind } from "../../../src/rpc/service-binding.js";
import { PullEstimate } from "../../../src/worker/transfer/pull-estimate.js";
import { ENDPOINT, LocalMesh, silent } from "../../support/local-mesh.js";
import { collect, readAnswer, tokenInput } from "../../support/requests.js";
import { range } from "../../support/sim-scheduler.js";

let local: LocalMesh;
beforeEach(() => {
  local = new LocalMesh();
});
afterEach(() => local.close());

const requestOf = (length: number, changes = {}, first = 100) => ({
  input: tokenInput(range(length, first)),
  maxTokens: 8,
  sampling: { temperature: 0 },
  ...changes,
});
const recordOf = ({ id }) => [...local.mesh.peers("dynamo")].find((peer) => peer.id === id).instance;

async function client(flags = {}) {
  const gateway = await local.gateway(flags);
  const gateways = new GatewayClient(gateway.address);
  onTestFinished(() => gateways.close());
  return { gateway, ask: (request, onOutput?) => readAnswer(gateways.generate(request), onOutput) };
}

/** The simulated model's answer depends on every block's contents, so a wrong block shows. */
async function aloneAnswer(request) {
  const alone = new LocalMesh();
  const { id } = await alone.worker({ simSpeedup: 100 });
  const { tokens } = await readAnswer(alone.mesh.client(ENDPOINT).direct(id, request));
  await alone.close();
  return tokens;
}

const expectNothingHeld = (...workers) =>
  expect
    .poll(() =>
      workers
        .map((worker) => worker.stats())
        .flatMap(({ usedBlocks, leases }) => [usedBlocks, leases])
        .filter(Boolean),
    )
    .toEqual([]);

describe("remote prefill", () => {
  test("the decode worker pulls only the blocks that it lacks, and computes only the open one", async () => {
    const [decode, prefill] = [await local.worker({ role: "decode" }), await local.worker({ role: "prefill" })];
    const { ask, gateway } = await client();
    const first = await ask(requestOf(100));
    expect(first).toMatchObject({
      tokens: await aloneAnswer(requestOf(100)),
      workers: [decode.id],
      finish: { usage: { cachedTokens: 0 } },
    });
    expect(decode.stats()).toMatchObject({ computedPromptTokens: 4, pulledBlocks: 6, remotePrefills: 1 });
    const second = await ask(requestOf(200));
    expect(second).toMatchObject({
      tokens: await aloneAnswer(requestOf(200)),
      finish: { usage: { cachedTokens: 96 } },
    });
    expect(decode.stats()).toMatchObject({ computedPromptTokens: 12, pulledBlocks: 12 });
    expect(prefill.stats()).toMatchObject({ computedPromptTokens: 192, sentBlocks: 12 });
    await expectNothingHeld(decode, prefill);
    expect(gateway.catalog.pools[0].router.bookings).toBe(0);
  });

  test("blocks arrive while the prefill still runs", async () => {
    const [decode, prefill] = [
      await local.worker({ role: "decode" }),
      await local.worker({ role: "prefill", prefillChunk: 16 }),
    ];
    const answer = (await client()).ask(requestOf(3000));
    await expect.poll(() => decode.stats().cachedBlocks > 0 && prefill.stats().prefillTokens > 0).toBe(true);
    await answer;
  });

  test("prefill workers may come and go, are KV-routed, and pull what a decode worker has", async () => {
    const decode = await local.worker({ remotePrefill: true });
    const { ask } = await client();
    await ask(requestOf(100));
    expect(decode.stats().computedPromptTokens).toBe(100);

    const prefills = [await local.worker({ role: "prefill" }), await local.worker({ role: "prefill" })];
    for (const length of [200, 300, 400]) await ask(requestOf(length));
    const computed = prefills.map((worker) => worker.stats().computedPromptTokens);
    expect(computed.sort()).toEqual([0, 384 - 96]);

    await Promise.all(prefills.map((worker) => worker.drain()));
    expect((await ask(requestOf(500))).tokens).toEqual(await aloneAnswer(requestOf(500)));
  });

  test.each(["gateway", "worker"])(
    "--conditional-disagg on the %s sends only long prompts, to a short queue",
    async (where) => {
      const policy = { conditionalDisagg: true, maxLocalPrefillLength: 100, maxPrefillQueueSize: 2 };
      const decode = await local.worker(where === "worker" ? policy : { role: "decode" });
      await local.worker({ role: "prefill", prefillChunk: 16 });
      const { ask } = await client(where === "gateway" ? policy : {});
      const remoteAfter = async (...requests) =>
        (await Promise.all(requests.map((request) => ask(request)))) && decode.stats().remotePrefills;
      expect(await remoteAfter(requestOf(100))).toBe(0);
      // 96 of these are cached.
      expect(await remoteAfter(requestOf(190))).toBe(0);
      expect(await remoteAfter(...range(5, 1).map((other) => requestOf(1000, {}, 1000 * other)))).toBe(2);
    },
  );
});

test("a worker pulls a prefix that a peer holds, under the request's own salt", async () => {
  const [holder, other] = [await local.worker(), await local.worker({ prefixPull: "always" })];
  const { ask, gateway } = await client();
  const { tokens } = await ask(requestOf(100, { workerId: holder.id, cacheSalt: "a" }));
  await expect.poll(() => gateway.catalog.pools[0].router.view.index.size).toBe(6);
  await ask(requestOf(100, { workerId: other.id, cacheSalt: "b" }));
  expect(other.stats().pulledBlocks).toBe(0);
  expect(await ask(requestOf(100, { workerId: other.id, cacheSalt: "a" }))).toMatchObject({
    tokens,
    finish: { usage: { cachedTokens: 96 } },
  });
  expect(other.stats()).toMatchObject({ pulledBlocks: 6, computedPromptTokens: 104 });
  await expectNothingHeld(holder, other);
});

test("pulling is judged from measured rates, and a bad spell is forgotten", () => {
  let now = 0;
  const estimate = new PullEstimate(() => now);
  expect(estimate.beatsComputing(1, 10)).toBe(true);
  estimate.record(50, 40, 100);
  expect([4, 6].map((blocks) => estimate.beatsComputing(blocks, 10))).toEqual([false, true]);
  expect(estimate.beatsComputing(1000, 1)).toBe(false);
  now += 61_000;
  expect(estimate.beatsComputing(1000, 1)).toBe(true);
});

test("a draining worker hands over the KV of the requests that it gives up", async () => {
  const [leaving, staying] = [await local.worker(), await local.worker()];
  const request = requestOf(800, { maxTokens: 200 });
  const answer = await (await client()).ask(
    { ...request, workerId: leaving.id },
    (_, count) => count === 20 && void leaving.drain(0),
  );
  expect(answer).toMatchObject({ tokens: await aloneAnswer(request), workers: [leaving.id, staying.id] });
  expect(staying.stats().computedPromptTokens).toBeLessThanOrEqual(16);
  await leaving.stopped;
});

describe("a sender that misbehaves", () => {
  const hashes = blockHashes(range(96, 100), 16);
  const block = (index: number, data = new Uint8Array(4), hash = hashes[index]) => ({
    hash,
    data,
    checksum: blockChecksum(hash, data),
  });

  test.each([
    ["a corrupt block", [{ ...block(0), data: Uint8Array.of(1, 0, 0, 0) }]],
    ["a block out of order", [block(1)]],
    ["a block of another size", [block(0, new Uint8Array(8))]],
    ["nothing", []],
  ])("with %s costs only the time to compute the prompt", async (_, blocks) => {
    const pull = async function* () {
      yield { blocks };
    };
    const server = new GrpcServer([bind(KvTransferService, { pull, prefill: expect.fail })], silent);
    const prefillWorker = { instanceId: "liar", address: `127.0.0.1:${await server.listen("127.0.0.1", 0)}` };
    onTestFinished(() => server.close());
    const worker = await local.worker();
    const { tokens } = await readAnswer(local.mesh.client(ENDPOINT).roundRobin(requestOf(100, { prefillWorker })));
    expect([tokens, worker.stats().computedPromptTokens]).toEqual([await aloneAnswer(requestOf(100)), 100]);
    await expectNothingHeld(worker);
  });
});

test("a client cannot make a worker dial an address of its choosing", async () => {
  const [worker, other] = [await local.worker(), await local.worker({ servedModelName: "other" })];
  const prefillWorker = { instanceId: other.id, address: recordOf(other).kvTransferAddress };
  await (await client()).ask(requestOf(100, { model: recordOf(worker).card.name, prefillWorker }));
  expect([worker.stats().computedPromptTokens, other.stats().sentBlocks]).toEqual([100, 0]);
});

test("a sender refuses another fingerprint or block size", async () => {
  const { kvTransferAddress, card } = recordOf(await local.worker());
  const pull = (changes) =>
    collect(
      new GrpcChannel(kvTransferAddress)
        .client(KvTransferService)
        .pull({ fingerprint: card.fingerprint, blockSize: 16, ...changes }),
    );
  await expect(pull({})).resolves.toHaveLength(1);
  for (const changes of [{ fingerprint: "other" }, { blockSize: 32 }])
    await expect(pull(changes)).rejects.toMatchObject({ code: Code.FailedPrecondition });
});

test("a receiver that stops reading loses its lease, and the blocks are free again", async () => {
  const worker = await local.worker({ engine: "onnx", precision: "q8" }, { kvLeaseMs: 300 });
  await collect(local.mesh.client(ENDPOINT).roundRobin(requestOf(1025, { maxTokens: 1 })));
  const { kvTransferAddress, card } = recordOf(worker);
  const request = { fingerprint: card.fingerprint, blockSize: 16, blockHashes: blockHashes(range(1024, 100), 16) };
  const responses = new GrpcChannel(kvTransferAddress).client(KvTransferService).pull(request);
  await responses[Symbol.asyncIterator]().next();
  await expectNothingHeld(worker);
  await expect(collect(responses)).rejects.toMatchObject({ code: Code.DeadlineExceeded });
});

test("a prefix whose holder answers and then hangs is computed instead", async () => {
  const pull = async function* (_, { signal }) {
    yield {};
    await once(signal, "abort");
  };
  const server = new GrpcServer([bind(KvTransferService, { pull, prefill: expect.fail })], silent);
  const address = `127.0.0.1:${await server.listen("127.0.0.1", 0)}`;
  onTestFinished(() => server.close());
  const logger = { error() {}, debug() {}, info() {}, warn: vi.fn() };
  await local.close();
  local = new LocalMesh(connect({ logger }));
  await local.worker({ prefixPull: "always" });
  const prefixHolder = { instanceId: "hung", address, tokenCount: 96 };
  const { tokens } = await readAnswer(local.mesh.client(ENDPOINT).roundRobin(requestOf(100, { prefixHolder })));
  expect(tokens).toEqual(await aloneAnswer(requestOf(100)));
  expect(logger.warn).toHaveBeenCalledWith({ cause: "no answer within 4000 ms" }, expect.stringContaining("hung"));
});
