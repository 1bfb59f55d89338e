// Runs the example job under load, in namespaces of its own, and writes down what it saw for the Nomad test.
import { writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { enterIsolation } from "../chaos/isolate.js";
import { until } from "../chaos/until.js";
import { ConsulAgent } from "../support/consul.js";
import { writeTinyChatModel } from "../support/tiny-chat-model.js";
import {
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
/** In tokens, one for each client. The short answers end within a drain, and the long ones have to move. */
const LENGTHS = [20, 40, 400, 410, 420, 430, 440, 450];

const { reportPath } = enterIsolation<{ reportPath: string }>();
await run("ip", ["link", "set", "lo", "up"]);
const consul = await ConsulAgent.onLoopback();
consul.options.launcher = ["sh", "-c", 'exec "$@" "-hcl=connect { enabled = true }"', "sh"];
const consulAddress = new URL(consul.url).host;
const model = await writeTinyChatModel(join(tmpdir(), "tiny"));
await consul.start();
await startNomad(tmpdir(), consulAddress);

const get = (path: string) => fetch(`${GATEWAY}${path}`, { headers: { authorization: `Bearer ${API_KEY}` } });
const ask = (client: number) => complete(GATEWAY, `Client ${client} asks.`, LENGTHS[client], API_KEY);
const submit = (release: string) => submitJob({ consul: consulAddress, model, engine: "sim", release });

/** Waits until Nomad has deployed the job's latest version, and gives the workers that the gateway then uses. */
async function settled(count: number): Promise<string[]> {
  let ready = [];
  const isSettled = async () => {
    const [job, deployment] = await Promise.all([nomadApi("job/stator"), nomadApi("job/stator/deployment")]);
    if (deployment?.JobVersion !== job.Version || deployment.Status !== "successful") return false;
    const { instances } = await (await get("/v1/mesh")).json();
    ready = instances.filter(({ role, state }) => role === "worker" && state === "ready").map(({ id }) => id);
    const running = (await workerAllocations()).filter(({ ClientStatus }) => ClientStatus === "running");
    return ready.length === count && running.length === count;
  };
  await until(`${count} workers`, isSettled, 250).catch(async (error) => {
    await printAllocations();
    throw error;
  });
  return ready;
}

await nomad("var", "put", "nomad/jobs/stator/gateway", `STATOR_API_KEY=${API_KEY}`);
await submit("1");
const workers: Record<string, string[]> = { first: await settled(2) };
const undisturbed = await Promise.all(LENGTHS.map((_, client) => ask(client)));

let loading = true;
const clients = LENGTHS.map(async (_, client) => {
  const answers = [];
  while (loading) answers.push(await ask(client).catch((error) => ({ error: String(error) })));
  return answers;
});
await nomad("job", "scale", "-detach", "stator", "worker", "3");
workers.up = await settled(3);
await nomad("job", "scale", "-detach", "stator", "worker", "2");
workers.down = await settled(2);
await submit("2");
workers.rolled = await settled(2);
loading = false;

const report = {
  workers,
  undisturbed,
  answers: await Promise.all(clients),
  statusWithoutKey: (await fetch(`${GATEWAY}/v1/models`)).status,
  metrics: await (await get("/metrics")).text(),
  exitCodes: await workerExits(),
};
writeFileSync(reportPath, JSON.stringify(report));
process.exit(0);
