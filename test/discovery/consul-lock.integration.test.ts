import { afterEach, beforeEach, describe, expect, test } from "vitest";
import { onAbort } from "../../src/common/abort.js";
import { consulAccess } from "../../src/discovery/consul/consul-access.js";
import { ConsulApi } from "../../src/discovery/consul/consul-api.js";
import { ConsulLock } from "../../src/discovery/consul/consul-lock.js";
import { until } from "../chaos/until.js";
import { ConsulAgent } from "../support/consul.js";
import { lacks } from "../support/programs.js";

const KEY = "stator/test/planner";

describe.skipIf(lacks("consul"))("a lock in Consul", () => {
  let consul: ConsulAgent;
  const stops = new Map<string, () => Promise<void>>();
  const holders = new Set<string>();
  let mostHolders = 0;

  function contend(name: string) {
    const [api, stop] = [new ConsulApi(consulAccess(consul.url, {})), new AbortController()];
    const done = new ConsulLock(api, KEY, name, { warn() {} }).whileHeld(stop.signal, async (held) => {
      mostHolders = Math.max(mostHolders, holders.add(name).size);
      await new Promise((resolve) => onAbort(held, resolve));
      holders.delete(name);
    });
    stops.set(name, () => {
      stop.abort();
      return done.finally(() => api.close());
    });
  }

  beforeEach(async () => {
    consul = await (await ConsulAgent.onLoopback()).start();
  });
  afterEach(async () => {
    await consul.kill();
    await Promise.all([...stops.values()].map((stop) => stop()));
  });

  test("has one holder through a stop and a lost session, and none without Consul", async () => {
    contend("a");
    await until("the first holder", () => holders.has("a"));
    for (const name of ["b", "c"]) contend(name);
    await until("three sessions", async () => (await consul.api("session/list")).length === 3);
    await stops.get("a")();
    await until("a second holder", () => holders.size === 1);

    const [{ Session, Value }] = await consul.api(`kv/${KEY}`);
    expect([...holders]).toEqual([atob(Value)]);
    await consul.api(`session/destroy/${Session}`, {});
    await until("the holder to stop", () => holders.size === 0);
    await until("a third term", () => holders.size === 1);

    consul.signal("SIGSTOP");
    await until("the holder to give up", () => holders.size === 0);
    expect(mostHolders).toBe(1);
  });
});
