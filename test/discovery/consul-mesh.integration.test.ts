import { afterEach, describe, expect, it } from "vitest";
import { freePorts } from "../support/consul.js";
import { lacks } from "../support/programs.js";
import {
  killAll,
  MODEL,
  meshOf,
  runStator,
  StatorProcess,
  spawnGateway,
  spawnWorker,
} from "../support/stator-process.js";
import { ownAgent } from "./support/registries.js";
import { ask, failuresDuring, modelsOf } from "./support/serving.js";

afterEach(killAll);

const simWorker = (...flags: string[]) => spawnWorker(["--engine=sim", ...flags]);

describe.skipIf(lacks("consul"))("stator processes on Consul", () => {
  it("find each other when workers start first, then the gateway, then Consul", async () => {
    const agent = await ownAgent();
    const [meshPort] = await freePorts(1);
    const workers = [`--consul=${agent.url}`, `--join=127.0.0.1:${meshPort}`].map(
      (flag, index) =>
        new StatorProcess(["worker", `--model=${MODEL}`, "--engine=sim", `--served-model-name=m${index}`, flag]),
    );
    await Promise.all(workers.map((worker) => worker.waitFor(/cannot register .* will keep trying/)));
    const gateway = await spawnGateway([`--mesh-port=${meshPort}`], { env: { CONSUL_HTTP_ADDR: agent.url } });
    expect((await fetch(`${gateway.url}/health`)).status).toBe(503);
    await agent.start();
    await expect.poll(() => modelsOf(gateway)).toEqual(["m0", "m1"]);
    expect(await ask(gateway, "m0")).not.toBe(await ask(gateway, "m1"));
  });

  it("offer each model for as long as it has a worker, and only in its namespace", async () => {
    const consul = `--consul=${(await (await ownAgent()).start()).url}`;
    const [gateway, otherGateway, drained, killed, other] = await Promise.all([
      spawnGateway([consul]),
      spawnGateway([consul], { env: { DYN_NAMESPACE: "other" } }),
      simWorker(consul, "--served-model-name=a"),
      simWorker(consul, "--served-model-name=b", "--endpoint=dynamo.second.generate"),
      simWorker(consul, "--served-model-name=a", "--namespace=other"),
    ]);
    await expect.poll(() => modelsOf(gateway)).toEqual(["a", "b"]);
    await expect.poll(() => modelsOf(otherGateway)).toEqual(["a"]);
    for (let turn = 0; turn < 4; turn++) {
      expect([await ask(gateway, "a"), await ask(otherGateway, "a")]).toEqual([drained.id, other.id]);
    }
    expect(await drained.kill("SIGTERM")).toMatchObject({ code: 0 });
    await expect.poll(() => modelsOf(gateway)).toEqual(["b"]);
    await killed.kill();
    await expect.poll(() => modelsOf(gateway)).toEqual([]);
    await expect.poll(async () => (await meshOf(gateway)).instances).toEqual([]);
    expect(await ask(otherGateway, "a")).toBe(other.id);
  });

  it.each([
    ["killed", "SIGKILL"],
    ["drained", "SIGTERM"],
  ] as const)("go on serving from a worker whose gateway is %s", async (_, signal) => {
    const agent = await (await ownAgent()).start();
    const [first, second] = await Promise.all([0, 1].map(() => spawnGateway([`--consul=${agent.url}`])));
    const worker = await simWorker(`--join=${first.meshAddress},${second.meshAddress}`);
    const passing = async () =>
      (await agent.api("health/service/dynamo-backend?passing")).map(({ Service }) => Service.ID);
    await expect.poll(passing).toEqual([`${worker.id}-via-${first.id}`]);
    await expect.poll(() => modelsOf(second)).toEqual([MODEL]);

    const failures = await failuresDuring(second, async () => {
      await first.kill(signal);
      // Until the first gateway's record of it has lapsed.
      await expect.poll(passing).toEqual([`${worker.id}-via-${second.id}`]);
    });
    expect(failures).toEqual([]);
    expect((await meshOf(second)).instances).toMatchObject([{ id: worker.id, state: "ready" }]);
    await worker.kill("SIGTERM");
    await expect.poll(async () => (await meshOf(second)).instances).toEqual([]);
  });

  it("are listed by `stator status`, through Consul or through a gateway", async () => {
    const consul = `--consul=${(await (await ownAgent()).start()).url}`;
    const [gateway, worker] = await Promise.all([spawnGateway([consul]), simWorker(consul)]);
    await expect.poll(() => modelsOf(gateway)).toEqual([MODEL]);
    const [json, table] = await Promise.all([
      runStator(["status", "--json", consul]),
      runStator(["status", `--join=${gateway.meshAddress}`]),
    ]);
    expect(JSON.parse(json.stdout)).toMatchObject({
      instances: [{ id: worker.id, state: "ready", model: MODEL, pid: worker.pid }],
      gateways: [{ id: gateway.id, state: "ready" }],
    });
    expect(table.code).toBe(0);
    expect(table.stdout).toMatch(new RegExp(`${gateway.id} +gateway +ready.*\n${worker.id} +worker +ready +${MODEL}`));
  });

  it("make `stator status` fail, and say why, when nothing answers", async () => {
    const address = `127.0.0.1:${(await freePorts(1))[0]}`;
    for (const result of await Promise.all(
      ["--consul", "--join"].map((flag) => runStator(["status", flag, address])),
    )) {
      expect(result).toMatchObject({
        code: 1,
        stdout: "",
        output: expect.stringContaining(`${address} did not answer`),
      });
    }
  });
});
