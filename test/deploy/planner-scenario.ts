// Has two planners scale the example job's real workers under load, in namespaces of its own, and writes down what it saw.
import { writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pause } from "../../src/common/abort.js";
import { cacheFolder } from "../../src/common/cache-folder.js";
import { readHubSettings } from "../../src/model/hub/settings.js";
import { enterIsolation } from "../chaos/isolate.js";
import { until } from "../chaos/until.js";
import { ConsulAgent } from "../support/consul.js";
import { MODEL, runStator, StatorProcess } from "../support/stator-process.js";
import {
  ADDRESS,
  nomad,
  nomadApi,
  printAllocations,
  startNomad,
  submitJob,
  workerAllocations,
  workerExits,
} from "./nomad-agent.js";
import { complete, run } from "./support.js";

const GATEWAY = "http://127.0.0.1:8000";
const API_KEY = "a-key-for-this-test";
const MESH_FILE = `
services:
  worker: { model: ${MODEL}, min-replicas: 0, max-replicas: 2, idle-timeout: 4, target-first-token: 10 }
`;

const { reportPath, isFull } = enterIsolation<{ reportPath: string; isFull: boolean }>();
await run("ip", ["link", "set", "lo", "up"]);
const consul = await ConsulAgent.onLoopback();
consul.options.config = ["connect { enabled = true }"];
const consulAddress = new URL(consul.url).host;
await consul.start();
await startNomad(tmpdir(), consulAddress);

const caches = [
  `HF_HUB_CACHE=${readHubSettings().cacheDirectory}`,
  `STATOR_CACHE=${cacheFolder()}`,
  "HF_HUB_OFFLINE=1",
];
await nomad("var", "put", "nomad/jobs/stator/gateway", `STATOR_API_KEY=${API_KEY}`);
await nomad("var", "put", "nomad/jobs/stator/worker", ...caches, "STATOR_MAX_BATCH_SIZE=2");
const worker = "{ threads = 1, cpu_mhz = 1000, memory_mb = 2048, kv_cache_tokens = 2048 }";
await submitJob({ consul: consulAddress, model: MODEL, workers: 0, worker, drain_seconds: 10 });

const meshFile = join(tmpdir(), "mesh.yaml");
writeFileSync(meshFile, MESH_FILE);
const flags = [`--nomad=${ADDRESS}`, "--nomad-job=stator", `--consul=${consulAddress}`, "--mesh-tls=consul"];
const planners = [0, 1].map(() => new StatorProcess(["planner", "-f", meshFile, ...flags]));
const leaders = () => planners.filter(({ output }) => /planner-\w+ leads/.test(output));

const get = async (path: string) =>
  (await fetch(`${GATEWAY}${path}`, { headers: { authorization: `Bearer ${API_KEY}` } })).json();

async function reach(what: string, condition: () => boolean | Promise<boolean>): Promise<void> {
  await until(what, condition, 250, isFull ? 400_000 : 100_000).catch(async (error) => {
    await printAllocations();
    console.error(planners.map(({ output }) => output).join("\n"));
    throw error;
  });
  if (isFull) console.error(`${Math.round(performance.now() / 1000)} s: ${what}, after ${answers.length} answers`);
}

const workers = (count: number) =>
  reach(`${count} workers`, async () => {
    const ready = (await get("/v1/mesh")).instances.filter(({ state }) => state === "ready");
    const running = (await workerAllocations()).filter(({ ClientStatus }) => ClientStatus === "running");
    return ready.length === count && running.length === count;
  });

const answers = [];
const ask = async () =>
  answers.push(
    await complete(GATEWAY, "Count: one, two, three,", 8, API_KEY, MODEL).catch((error) => ({ error: String(error) })),
  );

/** Starts clients, and gives the way to stop them. */
function load(clients: number, restMs: number): () => Promise<unknown> {
  const stop = new AbortController();
  const done = Array.from({ length: clients }, async () => {
    for (; !stop.signal.aborted; await pause(restMs, stop.signal)) await ask();
  });
  return () => {
    stop.abort();
    return Promise.all(done);
  };
}

await reach("the model's listing", async () => (await get("/v1/models").catch(() => ({}))).data?.length === 1);
const stopLightLoad = load(1, 2000);
const stopHeavyLoad = load(8, 0);
await workers(2);
await stopHeavyLoad();
if (isFull) await workers(1);

const firstLeaders = leaders();
await firstLeaders[0].kill(isFull ? "SIGKILL" : "SIGTERM");
await reach("a second leader", () => leaders().length === 2);
if (!isFull) {
  // Left to itself, the planner would keep the second worker for at least half a minute.
  const scale = ["scale", "worker", "1", `--url=${GATEWAY}`, `--api-key=${API_KEY}`];
  await reach("the gateway to find that leader", async () => (await runStator(scale)).code === 0);
  await workers(1);
}
await stopLightLoad();
await workers(0);
if (isFull) await ask();

const { Events } = (await nomadApi("job/stator/scale")).TaskGroups.worker;
const report = {
  answers,
  leadersAtFirst: firstLeaders.length,
  changes: Events.toReversed().map(({ PreviousCount, Count, Message }) => `${PreviousCount} to ${Count}: ${Message}`),
  logs: [firstLeaders[0], planners.find((planner) => planner !== firstLeaders[0])].map(({ output }) => output),
  exits: await workerExits(),
};
writeFileSync(reportPath, JSON.stringify(report));
process.exit(0);
