import { Resolver } from "node:dns/promises";
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { toServiceRecord } from "../../src/discovery/consul/service-record.js";
import { ConsulAgent, freePorts } from "../support/consul.js";
import { lacks } from "../support/programs.js";
import { STORED_INSTANCE, STORED_RECORD } from "./support/format-1.js";
import { instanceIn, newNamespace, recordingLogger, Watcher } from "./support/instances.js";
import { ownAgent, registryFor, relayFor } from "./support/registries.js";

describe("the discovery options", () => {
  it.each([
    [{ consul: "ftp://127.0.0.1" }, /^consul must be an http or https URL/],
    [{ join: "127.0.0.1" }, /^join must be HOST:PORT/],
    [{ consul: "127.0.0.1:9", join: "127.0.0.1:9" }, /either consul or join/],
  ])("refuse %j", (options, message) => expect(() => registryFor(options)).toThrow(message));
});

describe.skipIf(lacks("consul"))("an instance in Consul", () => {
  let agent: ConsulAgent;
  beforeAll(async () => {
    agent = await (await ConsulAgent.onLoopback()).start();
  });
  afterAll(() => agent?.kill());

  function setUp() {
    const logger = recordingLogger();
    const registry = registryFor({ consul: agent.url, logger });
    const namespace = newNamespace();
    const entries = () => agent.api(`health/service/${namespace}-backend`);
    return { logger, registry, namespace, entries, watcher: new Watcher(registry, namespace) };
  }

  /** What an instance leaves behind when it moves to another gateway. */
  const addLapsedRecord = (instance) =>
    agent.api("agent/service/register", { ...toServiceRecord(instance, "gone"), check: { ttl: "1h" } });

  it("is an ordinary service with a passing check", async () => {
    const { registry, namespace, entries } = setUp();
    const instance = instanceIn(namespace, "a", { address: "127.0.0.2:7001", card: STORED_INSTANCE.card });
    const lease = registry.register(instance);
    await expect.poll(entries).toMatchObject([
      {
        Service: {
          ID: instance.id,
          Address: "127.0.0.2",
          Port: 7001,
          Tags: [`stator-${namespace}`, "worker"],
          Meta: { stator_format: "1", stator_endpoint: instance.endpoint, stator_model: instance.card.name },
        },
        Checks: expect.arrayContaining([expect.objectContaining({ Name: "Stator heartbeat", Status: "passing" })]),
      },
    ]);
    await lease.release();
    await expect.poll(entries).toEqual([]);
  });

  it("is in DNS, unless it has failed", async () => {
    const { registry } = setUp();
    const fields = { endpoint: "My_Team.llm.generate", address: "127.0.0.2:7001" };
    await registry.register(instanceIn("dns", "failed", { ...fields, address: "127.0.0.3:7002", failure: "no" }))
      .listed;
    await registry.register(instanceIn("dns", "well", fields)).listed;
    const dns = new Resolver();
    dns.setServers([`127.0.0.1:${agent.options.ports.dns}`]);
    await expect.poll(() => dns.resolve4("my-team-llm.service.consul")).toEqual(["127.0.0.2"]);
    expect(await dns.resolveSrv("worker.my-team-llm.service.consul")).toMatchObject([{ port: 7001 }]);
    expect((await agent.api("agent/checks"))["service:dns-failed"]).toMatchObject({ Status: "critical", Notes: "no" });
  });

  it("is written through by the gateway that it joined", async () => {
    const { registry, namespace, entries } = setUp();
    const { address } = await relayFor(registry, { id: "gateway-1" });
    const lease = registryFor({ join: address }).register(instanceIn(namespace, "a"));
    await expect.poll(entries).toMatchObject([{ Service: { ID: `${namespace}-a-via-gateway-1`, Port: 9 } }]);
    await lease.release();
    await expect.poll(entries).toEqual([]);
  });

  it("becomes unconfirmed when its heartbeats stop, while one that beats does not", async () => {
    const { registry, namespace, watcher } = setUp();
    await registry.register(instanceIn(namespace, "alive")).listed;
    const dying = registryFor({ consul: agent.url });
    await dying.register(instanceIn(namespace, "dead")).listed;
    await dying.close();
    await expect.poll(watcher.latest).toMatchObject([{ unconfirmed: false }, { unconfirmed: true }]);
  });

  it("comes back if it is deregistered behind its back", async () => {
    const { registry, namespace, entries, logger } = setUp();
    await registry.register(instanceIn(namespace, "a")).listed;
    await agent.api(`agent/service/deregister/${namespace}-a`, {});
    await expect.poll(entries).toHaveLength(1);
    expect(logger.warnings()).toHaveLength(1);
  });

  it.each([
    ["its service", (id: string) => [`-service=${id}`]],
    ["its agent", () => []],
  ])("is out of use during `consul maint` on %s", async (_, scope) => {
    const { registry, namespace, watcher } = setUp();
    const instance = instanceIn(namespace, "a");
    await addLapsedRecord(instance);
    registry.register(instance);
    await expect.poll(watcher.latest).toEqual([instance]);
    const maint = (flag: string) => agent.command("maint", flag, ...scope(instance.id));
    onTestFinished(() => maint("-disable"));
    await maint("-enable");
    await expect.poll(watcher.latest).toEqual([]);
    await maint("-disable");
    await expect.poll(watcher.latest).toEqual([instance]);
  });

  it("is read from the record of an earlier release", async () => {
    await agent.api("agent/service/register", STORED_RECORD);
    await expect.poll(new Watcher(setUp().registry, "stored").latest).toMatchObject([STORED_INSTANCE]);
  });

  it.each([
    ["of a later format", { stator_format: "2" }, /format is 2, and this release reads format 1/],
    ["with no format", { stator_format: undefined }, /format is missing/],
    ["with no data", { stator_record_0: undefined }, /instance\.id must be/],
    ["that is cut short", { stator_record_0: "CiBhYg" }, /EOF|outside|invalid|range/i],
  ])("is ignored, with one warning, in a record %s", async (_, damage, cause) => {
    const { registry, namespace, watcher, logger } = setUp();
    const record = toServiceRecord(instanceIn(namespace, "bad"), undefined);
    await agent.api("agent/service/register", { ...record, meta: { ...record.meta, ...damage } });
    const good = [instanceIn(namespace, "a"), instanceIn(namespace, "b")];
    for (const [index, instance] of good.entries()) {
      registry.register(instance);
      await expect.poll(watcher.latest).toEqual(good.slice(0, index + 1));
    }
    expect(logger.warnings()).toMatchObject([
      { message: "ignoring a Consul record", service: record.id, cause: expect.stringMatching(cause) },
    ]);
  });

  it("uses the next agent in its list when one is down", async () => {
    const [closedPort] = await freePorts(1);
    const registry = registryFor({ consul: `127.0.0.1:${closedPort}, ${agent.url}` });
    const instance = instanceIn(newNamespace(), "a");
    registry.register(instance);
    await expect.poll(new Watcher(registry, instance.id.split("-")[0]).latest).toEqual([instance]);
  });

  it("needs the token of an agent with ACLs, and says so", async () => {
    const acl = `-hcl=acl { enabled = true, default_policy = "deny", tokens { master = "test-token" } }`;
    const guarded = await (await ownAgent([acl], "test-token")).start();
    const logger = recordingLogger();
    const allowed = registryFor({ consul: guarded.url, consulToken: "test-token" });
    allowed.register(instanceIn("acl", "a"));
    const watcher = new Watcher(allowed, "acl");
    await expect.poll(watcher.latest).toEqual([instanceIn("acl", "a")]);
    registryFor({ consul: guarded.url, consulToken: "", logger }).register(instanceIn("acl", "b"));
    await expect.poll(logger.warnings).toMatchObject([{ cause: expect.stringMatching(/permission denied/i) }]);
  });
});
