import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { complete } from "../deploy/support.js";
import { freePorts } from "../support/consul.js";
import { killAll, runStator, StatorProcess, spawnGateway, spawnWorker } from "../support/stator-process.js";
import { writeTinyChatModel } from "../support/tiny-chat-model.js";

const folder = mkdtempSync(join(tmpdir(), "stator-planner-"));
afterAll(() => killAll().then(() => rmSync(folder, { recursive: true })));

function meshFile(keys: string): string {
  const path = join(folder, `${keys.length}.yaml`);
  writeFileSync(path, `services: { worker: { model: any, served-model-name: tiny, ${keys} } }`);
  return path;
}

test("without Nomad it publishes the count that there is, and then the one that the load needs", async () => {
  const model = await writeTinyChatModel(join(folder, "tiny"));
  const gateway = await spawnGateway();
  const joining = `--join=${gateway.meshAddress}`;
  await spawnWorker([joining, `--model=${model}`, "--engine=sim", "--max-batch-size=1"]);
  const [port] = await freePorts(1);
  const file = meshFile("min-replicas: 0, max-replicas: 3, target-inter-token: 1");
  const planner = new StatorProcess(["planner", "-f", file, joining, `--metrics-port=${port}`]);
  await planner.waitFor(/ leads/);
  const wanted = async () => {
    const metrics = await (await fetch(`http://127.0.0.1:${port}/metrics`)).text();
    return Number(/^stator_planner_wanted_replicas\{service="worker",model="tiny"\} (\d+)/m.exec(metrics)[1]);
  };
  expect(await wanted()).toBe(1);

  let isLoading = true;
  const clients = Array.from({ length: 8 }, async () => {
    while (isLoading) await complete(gateway.url, "Hello", 10);
  });
  await expect.poll(wanted, { interval: 200 }).toBeGreaterThan(1);
  isLoading = false;
  await Promise.all(clients);
  expect(planner.output).toMatch(/scaling the service worker from 1 to \d reason=".* needs /);
  expect(await planner.kill("SIGTERM")).toEqual({ code: 0, signal: null });
});

test.each([
  ["replicas: 2", [], "no service has a max-replicas above its min-replicas"],
  ["max-replicas: 2", ["--nomad=http://127.0.0.1:1"], "--nomad-job is required with --nomad"],
  ["max-replicas: 2", ["--nomad=http://127.0.0.1:1", "--nomad-job=a"], "--consul is required with --nomad-job"],
])("it refuses %s with %j", async (keys, flags, message) => {
  const { code, output } = await runStator(["planner", "-f", meshFile(keys), ...flags]);
  expect([code, output]).toEqual([1, expect.stringContaining(message)]);
});
