import { afterAll, expect, test } from "vitest";
import { killAll, readyWorkers, spawnGateway, spawnWorker } from "../support/stator-process.js";
import { Watcher } from "./support/instances.js";
import { registryFor } from "./support/registries.js";

afterAll(killAll);

test("a gateway that is stopped until its workers give up their streams drops none of them", async () => {
  const gateway = await spawnGateway([]);
  const join = gateway.meshAddress;
  const workers = await Promise.all([0, 1].map(() => spawnWorker(["--engine=sim", `--join=${join}`])));
  await expect.poll(() => readyWorkers(gateway)).toHaveLength(2);
  // With no grace of its own, it shows whatever the gateway has dropped.
  const watcher = new Watcher(registryFor({ join, graceMs: 0 }), "dynamo");
  const confirmed = () => watcher.latest()?.filter(({ unconfirmed }) => !unconfirmed);
  await expect.poll(confirmed).toHaveLength(3);

  process.kill(gateway.pid, "SIGSTOP");
  await Promise.all(workers.map((worker) => worker.waitFor(/cannot register/)));
  await expect.poll(confirmed).toEqual([]);
  process.kill(gateway.pid, "SIGCONT");

  await expect.poll(confirmed).toHaveLength(3);
  await expect.poll(() => readyWorkers(gateway)).toHaveLength(2);
  expect(workers.filter(({ id }) => watcher.dropped(id))).toEqual([]);
});
