import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { MemoryRegistry } from "../../src/discovery/memory-registry.js";
import type { Registry } from "../../src/discovery/registry.js";
import { ModelInput } from "../../src/gen/stator/v1/model_card_pb.js";
import { ConsulAgent } from "../support/consul.js";
import { lacks } from "../support/programs.js";
import { instanceIn, newNamespace, Watcher } from "./support/instances.js";
import { registryFor, relayFor } from "./support/registries.js";

/** `open` gives two handles on one registry, as two processes would hold. */
function registryContract(open: () => Promise<[Registry, Registry]>) {
  async function setUp() {
    const [writer, reader] = await open();
    const namespace = newNamespace();
    return { writer, reader, namespace, watcher: new Watcher(reader, namespace) };
  }

  it("says that an empty namespace is empty", async () => {
    const { watcher } = await setUp();
    await expect.poll(watcher.latest).toEqual([]);
  });

  it("lists an instance from its registration to its release", async () => {
    const { writer, namespace, watcher } = await setUp();
    const [a, b] = [instanceIn(namespace, "a"), instanceIn(namespace, "b")];
    const leases = [writer.register(a), writer.register(b)];
    await expect.poll(watcher.latest).toEqual([a, b]);
    await leases[0].release();
    await expect.poll(watcher.latest).toEqual([b]);
    await leases[1].release();
    await leases[1].release();
    await expect.poll(watcher.latest).toEqual([]);
  });

  it("gives a late watcher every component in its first listing", async () => {
    const { writer, reader, namespace, watcher } = await setUp();
    const all = ["a", "b", "c"].map((name) => instanceIn(namespace, name, { endpoint: `${namespace}.${name}.run` }));
    await Promise.all(all.map((instance) => writer.register(instance).listed));
    await expect.poll(watcher.latest).toEqual(all);
    for (const late of [new Watcher(reader, namespace), new Watcher(writer, namespace)]) {
      await expect.poll(late.latest).toEqual(all);
      expect(late.listings[0]).toHaveLength(3);
    }
  });

  it("carries a record of nearly the largest size unchanged", async () => {
    const { writer, namespace, watcher } = await setUp();
    const card = {
      name: "🦙".repeat(128),
      input: ModelInput.TEXT,
      stopTokenIds: Array.from({ length: 5000 }, (_, index) => 100_000 + index),
      samplingDefaults: { temperature: 0, seed: -(2n ** 63n) },
    };
    const instance = instanceIn(namespace, "a", { card, address: "[::1]:9", pid: 7 });
    writer.register(instance);
    await expect.poll(watcher.latest).toEqual([instance]);
  });

  it("carries the cause of a failure", async () => {
    const { writer, namespace, watcher } = await setUp();
    writer.register(instanceIn(namespace, "a", { card: { name: "m" }, failure: "no weights" }));
    await expect.poll(watcher.latest).toMatchObject([{ failure: "no weights" }]);
  });

  it("replaces a record with no gap, after which the earlier lease does nothing", async () => {
    const { writer, namespace, watcher } = await setUp();
    const first = writer.register(instanceIn(namespace, "a"));
    await expect.poll(watcher.latest).toHaveLength(1);
    for (let pid = 1; pid <= 10; pid++) {
      writer.register(instanceIn(namespace, "a", { pid }));
      await expect.poll(watcher.latest).toEqual([instanceIn(namespace, "a", { pid })]);
    }
    await first.release();
    writer.register(instanceIn(namespace, "b"));
    await expect.poll(watcher.latest).toHaveLength(2);
    expect(watcher.dropped(`${namespace}-a`)).toBe(false);
  });

  it("ends with the last of many writes", async () => {
    const { writer, namespace, watcher } = await setUp();
    const leases = Array.from({ length: 20 }, (_, pid) => writer.register(instanceIn(namespace, "a", { pid })));
    await Promise.all(leases.map(({ listed }) => listed));
    await expect.poll(watcher.latest).toEqual([instanceIn(namespace, "a", { pid: 19 })]);
  });

  it("leaves nothing of a lease that is released at once", async () => {
    const { writer, namespace, watcher } = await setUp();
    await writer.register(instanceIn(namespace, "a")).listed;
    await writer.register(instanceIn(namespace, "a", { pid: 1 })).release();
    await writer.register(instanceIn(namespace, "b")).release();
    const marker = instanceIn(namespace, "c");
    writer.register(marker);
    await expect.poll(watcher.latest, { timeout: 10_000 }).toEqual([marker]);
  });

  it("keeps namespaces apart, even those that share a Consul service name", async () => {
    const { writer, reader, namespace } = await setUp();
    const endpoints = [`${namespace}-x.y.run`, `${namespace}.x-y.run`, `${namespace}_x.y.run`, `${namespace}-X.y.run`];
    const all = endpoints.map((endpoint, index) => instanceIn(namespace, `${index}`, { endpoint }));
    await Promise.all(all.map((instance) => writer.register(instance).listed));
    for (const [index, endpoint] of endpoints.entries()) {
      await expect.poll(new Watcher(reader, endpoint.split(".")[0]).latest).toEqual([all[index]]);
    }
  });

  it("tells a stopped watcher nothing more, and goes on telling the others", async () => {
    const { writer, reader, namespace, watcher } = await setUp();
    const other = new Watcher(reader, namespace);
    await expect.poll(watcher.latest).toEqual([]);
    watcher.stop();
    writer.register(instanceIn(namespace, "a"));
    await expect.poll(other.latest).toHaveLength(1);
    expect(watcher.latest()).toEqual([]);
    other.stop();
    await expect.poll(new Watcher(reader, namespace).latest).toHaveLength(1);
  });

  it("serves more watchers than a Consul agent takes connections", async () => {
    const { writer, namespace } = await setUp();
    const watchers = Array.from({ length: 210 }, () => new Watcher(writer, namespace));
    await expect.poll(() => watchers.every(({ latest }) => latest()?.length === 0)).toBe(true);
    writer.register(instanceIn(namespace, "a"));
    await expect.poll(() => watchers.every(({ latest }) => latest()[0]?.unconfirmed === false)).toBe(true);
  });
}

async function joined(registry: Registry): Promise<[Registry, Registry]> {
  const { address } = await relayFor(registry);
  return [registryFor({ join: address }), registryFor({ join: address })];
}

describe("the in-process registry", () => {
  registryContract(async () => {
    const registry = new MemoryRegistry();
    return [registry, registry];
  });
});

describe("joining a gateway", () => registryContract(() => joined(new MemoryRegistry())));

describe.skipIf(lacks("consul"))("with Consul", () => {
  let agent: ConsulAgent;
  beforeAll(async () => {
    agent = await (await ConsulAgent.onLoopback()).start();
  });
  afterAll(() => agent?.kill());
  const direct = () => registryFor({ consul: agent.url });

  describe("directly", () => registryContract(async () => [direct(), direct()]));
  describe("joining a gateway", () => registryContract(() => joined(direct())));
});
