import { afterAll, describe, it } from "vitest";
import { pause } from "../../src/common/abort.js";
import { openRegistry } from "../../src/discovery/open-registry.js";
import { ConsulAgent } from "../support/consul.js";
import { lacks } from "../support/programs.js";
import { killAll, readyWorkers, spawnGateway, spawnWorker } from "../support/stator-process.js";
import { instanceIn, recordingLogger, Watcher } from "./support/instances.js";
import { failuresDuring } from "./support/serving.js";

const OUTAGE_MS = 60_000;

const closers: (() => unknown)[] = [];
afterAll(() => Promise.all([killAll(), ...closers.map((close) => close())]));

async function startAgent() {
  const agent = await ConsulAgent.onLoopback();
  closers.push(() => agent.kill());
  return agent.start();
}

function open(consul: string[], graceMs?: number) {
  const registry = openRegistry({ consul }, recordingLogger(), graceMs);
  closers.push(() => registry.close());
  return registry;
}

// The outages last a real minute, with the default timings, so these run side by side.
describe.skipIf(lacks("consul")).concurrent("an outage of Consul", () => {
  const outages = {
    "is down, and comes back empty": async (agent: ConsulAgent) => {
      await agent.kill();
      await pause(OUTAGE_MS);
      await agent.start();
    },
    "is frozen": async (agent: ConsulAgent) => {
      agent.signal("SIGSTOP");
      await pause(OUTAGE_MS);
      agent.signal("SIGCONT");
    },
  };

  it.for(Object.keys(outages))("stops no request when for a minute it %s", async (name, { expect }) => {
    const agent = await startAgent();
    const gateway = await spawnGateway([`--consul=${agent.url}`]);
    const discovery = [`--consul=${agent.url}`, `--join=${gateway.meshAddress}`];
    const workers = await Promise.all(discovery.map((flag) => spawnWorker(["--engine=sim", flag])));
    await expect.poll(() => readyWorkers(gateway)).toHaveLength(2);
    const watcher = new Watcher(open([agent.url]), "dynamo");
    const confirmed = () => watcher.latest()?.filter(({ unconfirmed }) => !unconfirmed);
    await expect.poll(confirmed).toHaveLength(3);

    const failures = await failuresDuring(gateway, async () => {
      await outages[name](agent);
      await expect.poll(confirmed).toHaveLength(3);
      await expect.poll(() => agent.api("health/service/dynamo-backend?passing")).toHaveLength(2);
    });
    expect(failures).toEqual([]);
    expect([gateway, ...workers].filter(({ id }) => watcher.dropped(id))).toEqual([]);
    expect(await readyWorkers(gateway)).toHaveLength(2);
    expect(workers[0].output.match(/cannot register/g)).toHaveLength(1);

    // The gateway follows Consul again.
    await workers[0].kill("SIGTERM");
    const { id } = await spawnWorker(["--engine=sim", discovery[0]]);
    await expect.poll(() => readyWorkers(gateway)).toContainEqual(expect.objectContaining({ id }));
  });

  it("forgets, after the grace period, an instance that died meanwhile", async ({ expect }) => {
    const agent = await startAgent();
    const [living, dying] = [open([agent.url]), open([agent.url])];
    living.register(instanceIn("test", "alive"));
    dying.register(instanceIn("test", "dead"));
    const watcher = new Watcher(open([agent.url], 500), "test");
    await expect.poll(watcher.latest).toHaveLength(2);
    await agent.kill();
    await dying.close();
    await expect.poll(watcher.latest).toMatchObject([{ unconfirmed: true }, { unconfirmed: true }]);
    await agent.start();
    await expect.poll(watcher.latest).toEqual([instanceIn("test", "alive")]);
  });

  it("moves to the next agent when one freezes", async ({ expect }) => {
    const [first, second] = [await startAgent(), await startAgent()];
    const registry = open([first.url, second.url]);
    const watcher = new Watcher(registry, "test");
    await registry.register(instanceIn("test", "a")).listed;
    await expect.poll(watcher.latest).toHaveLength(1);
    first.signal("SIGSTOP");
    await open([second.url]).register(instanceIn("test", "b")).listed;
    await expect.poll(watcher.latest).toEqual([instanceIn("test", "a"), instanceIn("test", "b")]);
    expect(watcher.dropped("test-a")).toBe(false);
  });

  it("does not hold up an instance that is leaving", async ({ expect }) => {
    const agent = await startAgent();
    const lease = open([agent.url]).register(instanceIn("test", "a"));
    await lease.listed;
    agent.signal("SIGSTOP");
    await expect(lease.release()).resolves.toBeUndefined();
  });
});
