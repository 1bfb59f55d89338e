import { describe, expect, it, onTestFinished } from "vitest";
import { Notifier } from "../../src/common/notifier.js";
import { toServiceRecord } from "../../src/discovery/consul/service-record.js";
import { OutageFilter } from "../../src/discovery/outage-filter.js";
import { serveJson } from "../engine/outside/vllm/support/recorder.js";
import { useAwakeClock } from "../support/awake-clock.js";
import { instanceIn, recordingLogger, Watcher } from "./support/instances.js";
import { registryFor } from "./support/registries.js";

const [A, B] = [instanceIn("test", "a"), instanceIn("test", "b")];

/**
 * The reads of Consul 1.10 and later, as `agent/rpcclient/health` has them: a health query with an index is answered
 * from a streamed view, which sets no leader and has an index of its own. No query waits, as if each had timed out.
 */
async function streamingAgent(instances) {
  const agent = { instances, index: 10, hasLeader: true, viewLag: 0, watchesBegun: 0, rounds: 0 };
  const answered = new Notifier();
  const { url, close } = await serveJson((path, _, response) => {
    const { pathname, searchParams } = new URL(path, "http://agent");
    const isBlocking = Number(searchParams.get("index")) > 0;
    const isCatalog = pathname === "/v1/catalog/services";
    const isStreamed = isBlocking && !isCatalog;
    const records = agent.instances.map((instance) => toServiceRecord(instance, undefined));
    const body = isCatalog
      ? Object.fromEntries(records.map(({ name, tags }) => [name, tags]))
      : records.map(({ id, tags, meta }) => ({ Service: { ID: id, Tags: tags, Meta: meta }, Checks: [] }));
    response.writeHead(200, {
      "content-type": "application/json",
      "x-consul-index": agent.index - (isStreamed ? agent.viewLag : 0),
      "x-consul-knownleader": String(agent.hasLeader && !isStreamed),
      "x-consul-query-backend": isStreamed ? "streaming" : "blocking-query",
    });
    response.end(JSON.stringify(body));
    if (isCatalog) agent[isBlocking ? "rounds" : "watchesBegun"]++;
    answered.notify();
  });
  onTestFinished(close);
  const afterRounds = (count, end = agent.rounds + count) => answered.until(() => agent.rounds >= end);
  return Object.assign(agent, { url, afterRounds });
}

function watch(agents) {
  const consul = agents.map(({ url }) => url);
  return new Watcher(registryFor({ consul, graceMs: 1, logger: recordingLogger() }), "test");
}

describe("a Consul that streams health queries", () => {
  it.each([0, 3])("is watched without a restart, when its view lags by %i", async (viewLag) => {
    const [agent, spare] = [await streamingAgent([A, B]), await streamingAgent([A, B])];
    agent.viewLag = viewLag;
    const watcher = watch([agent, spare]);
    await agent.afterRounds(5);
    Object.assign(agent, { instances: [A], index: 20 });
    await expect.poll(watcher.latest).toEqual([A]);
    expect([agent.watchesBegun, spare.watchesBegun]).toEqual([1, 0]);
    expect(watcher.listings.flat().filter(({ unconfirmed }) => unconfirmed)).toEqual([]);
  });

  it("is left for the next agent when it has really lost its leader", async () => {
    const [agent, spare] = [await streamingAgent([A]), await streamingAgent([A, B])];
    const watcher = watch([agent, spare]);
    await expect.poll(watcher.latest).toEqual([A]);
    agent.hasLeader = false;
    await expect.poll(watcher.latest).toEqual([A, B]);
  });

  it("drops no one while it is empty and has no leader, but does once it has one", async () => {
    const agent = await streamingAgent([A]);
    const watcher = watch([agent]);
    await expect.poll(watcher.latest).toEqual([A]);
    Object.assign(agent, { instances: [], index: 1, hasLeader: false });
    await agent.afterRounds(8);
    expect(watcher.latest()).toEqual([{ ...A, unconfirmed: true }]);
    agent.hasLeader = true;
    await expect.poll(watcher.latest).toEqual([]);
  });
});

it("the grace after an outage does not count the watcher's own pause", async () => {
  const clock = useAwakeClock();
  let latest;
  const filter = new OutageFilter((instances) => (latest = instances), 1000);
  filter.update([A]);
  filter.interrupted();
  filter.update([]);
  await clock.pause(60_000);
  expect(latest).toHaveLength(1);
  await clock.advance(1000);
  expect(latest).toEqual([]);
});
