import { spawn } from "node:child_process";
import { once } from "node:events";
import { describe, expect, it, onTestFinished } from "vitest";
import { Mailbox } from "../../src/common/mailbox.js";
import { Code } from "../../src/common/stator-error.js";
import { MemoryRegistry } from "../../src/discovery/memory-registry.js";
import { RegisterService } from "../../src/gen/stator/v1/register_pb.js";
import { GrpcChannel } from "../../src/rpc/grpc-channel.js";
import { useAwakeClock } from "../support/awake-clock.js";
import { findProgram, lacks } from "../support/programs.js";
import { collect } from "../support/requests.js";
import { instanceIn, Watcher } from "./support/instances.js";
import { registryFor, relayFor } from "./support/registries.js";

const GOOD = { id: "w1", endpoint: "test.backend.generate", address: "127.0.0.1:9" };
const HOUR_MS = 3_600_000;

async function setUp(graceMs = HOUR_MS) {
  const registry = new MemoryRegistry();
  const relay = await relayFor(registry, { graceMs });
  const channel = new GrpcChannel(relay.address);
  onTestFinished(() => channel.close());
  return { registry, relay, client: channel.client(RegisterService), watcher: new Watcher(registry, "test") };
}

async function* requestsFor(...instances) {
  for (const instance of instances) yield { instance };
}

describe("RegisterService", () => {
  const tokenizer = { source: { case: "hubId", value: "owner/name" } };
  const card = (fields) => ({ ...GOOD, card: { name: "m", contextLength: 8, tokenizer, ...fields } });

  it.each([
    ["instance is required", undefined],
    ["instance.id must be", { ...GOOD, id: "" }],
    ["instance.id must be", { ...GOOD, id: "a/b" }],
    ["instance.id must be", { ...GOOD, id: "a".repeat(65) }],
    ["endpoint must have the form dyn://namespace.component.endpoint", { ...GOOD, endpoint: "test.backend" }],
    ["instance.address must be HOST:PORT", { ...GOOD, address: "127.0.0.1" }],
    ["instance.address must be HOST:PORT", { ...GOOD, address: "127.0.0.1:65536" }],
    ["instance.address must be one that peers can dial", { ...GOOD, address: "0.0.0.0:9" }],
    ["instance must take at most 16384 bytes", { ...GOOD, failure: "x".repeat(16_384) }],
    ["card.name must have", card({ name: "" })],
    ["card.context_length must be at least 2", card({ contextLength: 0 })],
    ["card.block_size must be at most", card({ blockSize: 1 << 20 })],
    ["card.tokenizer is required", card({ tokenizer: undefined })],
    ["temperature must", card({ samplingDefaults: { temperature: Number.NaN } })],
  ])("refuses bad input: %s", async (message, instance) => {
    const { client, watcher } = await setUp();
    await expect(collect(client.register(requestsFor(instance)))).rejects.toMatchObject({
      code: Code.InvalidArgument,
      message: expect.stringContaining(message),
    });
    expect(watcher.listings.flat()).toEqual([]);
  });

  it("refuses a change of id within a stream", async () => {
    const { client, watcher } = await setUp();
    const responses = client.register(requestsFor(GOOD, { ...GOOD, id: "w2" }));
    await expect(collect(responses)).rejects.toThrow(/instance\.id must not change/);
    await expect.poll(watcher.latest).toMatchObject([{ id: "w1", unconfirmed: true }]);
  });

  it("refuses to watch a malformed namespace", async () => {
    const { client } = await setUp();
    await expect(collect(client.watch({ namespace: "a.b" }))).rejects.toThrow(/^namespace must be/);
  });

  it("takes a cancelled stream for an instance in doubt, and not for one that left", async () => {
    const { client, watcher } = await setUp();
    const requests = new Mailbox<object>();
    requests.push({ instance: GOOD });
    const call = new AbortController();
    await client.register(requests, { signal: call.signal })[Symbol.asyncIterator]().next();
    call.abort();
    await expect.poll(watcher.latest).toMatchObject([{ id: "w1", unconfirmed: true }]);
  });

  it("drops an instance that stays in doubt for the grace period", async () => {
    const { relay, watcher } = await setUp(100);
    const worker = registryFor({ join: relay.address });
    await worker.register(instanceIn("test", "a")).listed;
    await worker.close();
    await expect.poll(watcher.latest).toEqual([]);
    expect(watcher.listings.at(-2)).toMatchObject([{ unconfirmed: true }]);
  });

  it("does not count its own pause against that period", async () => {
    const { client, watcher } = await setUp(1000);
    const clock = useAwakeClock();
    await collect(client.register(requestsFor(GOOD, {}))).catch(() => {});
    await clock.pause(8000);
    await clock.advance(500);
    expect(watcher.latest()).toMatchObject([{ unconfirmed: true }]);
    await clock.advance(600);
    expect(watcher.latest()).toEqual([]);
  });

  it("tells watchers once when 460 of 500 instances go together", async () => {
    const { registry, client, watcher } = await setUp();
    const leases = Array.from({ length: 500 }, (_, index) => registry.register(instanceIn("test", `${index}`)));
    const responses = client.watch({ namespace: "test" })[Symbol.asyncIterator]();
    await responses.next();
    watcher.listings.length = 0;
    await Promise.all(leases.slice(40).map((lease) => lease.release()));
    expect(watcher.listings.map(({ length }) => length)).toEqual([40]);
    expect((await responses.next()).value.removedIds).toHaveLength(460);
  });

  it("sends a watcher a snapshot, and then only what changes", async () => {
    const { registry, client } = await setUp();
    const [a, b] = [instanceIn("test", "a"), instanceIn("test", "b")];
    const lease = registry.register(a);
    const responses = client.watch({ namespace: "test" })[Symbol.asyncIterator]();
    expect((await responses.next()).value).toMatchObject({ instances: [a], removedIds: [] });
    registry.register(b);
    expect((await responses.next()).value).toMatchObject({ instances: [b], removedIds: [] });
    await lease.release();
    expect((await responses.next()).value).toMatchObject({ instances: [], removedIds: [a.id] });
  });

  it("sends its clients to their next gateway when it closes", async () => {
    const [first, second] = [await setUp(), await setUp()];
    const worker = registryFor({ join: [first.relay.address, second.relay.address] });
    await worker.register(instanceIn("test", "a")).listed;
    expect(second.watcher.latest()).toEqual([]);
    first.relay.close();
    await expect.poll(second.watcher.latest).toEqual([instanceIn("test", "a")]);
  });
});

describe.skipIf(lacks("grpcurl"))("RegisterService from grpcurl", () => {
  function register(address: string, request: object) {
    const args = ["-plaintext", "-d", "@", address, "stator.v1.RegisterService/Register"];
    const child = spawn(findProgram("grpcurl"), args);
    onTestFinished(() => void child.kill("SIGKILL"));
    child.stdin.write(`${JSON.stringify(request)}\n`);
    const result = Promise.all([once(child, "close"), child.stderr.toArray()]);
    return { child, ended: result.then(([[code], stderr]) => ({ code, stderr: stderr.join("") })) };
  }

  it("lists an instance until its input ends", async () => {
    const { relay, watcher } = await setUp();
    const { child, ended } = register(relay.address, { instance: GOOD });
    await expect.poll(watcher.latest).toMatchObject([{ id: "w1", endpoint: "dyn://test.backend.generate" }]);
    child.stdin.end();
    expect(await ended).toEqual({ code: 0, stderr: "" });
    expect(watcher.latest()).toEqual([]);
  });

  it("doubts the instance when it is killed", async () => {
    const { relay, watcher } = await setUp();
    const { child } = register(relay.address, { instance: GOOD });
    await expect.poll(watcher.latest).toHaveLength(1);
    child.kill("SIGKILL");
    await expect.poll(watcher.latest).toMatchObject([{ unconfirmed: true }]);
  });

  it.each([
    [{}, "instance is required"],
    [{ instance: { ...GOOD, endpoint: "backend" } }, "dyn://namespace.component.endpoint"],
    [{ instance: { ...GOOD, card: { name: "m" } } }, "card.context_length must be"],
  ])("says what is wrong with %j", async (request, message) => {
    const { relay } = await setUp();
    const { child, ended } = register(relay.address, request);
    child.stdin.end();
    const { stderr } = await ended;
    expect(stderr).toContain("Code: InvalidArgument");
    expect(stderr).toContain(message);
  });
});
