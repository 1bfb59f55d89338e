import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, expect, test } from "vitest";
import { scratchFolder } from "../common/support/scratch-folder.js";
import { collect, events, postJson } from "../support/requests.js";
import {
  isAlive,
  killAll,
  MODEL,
  meshOf,
  readyWorkers,
  runStator,
  StatorProcess,
  spawnGateway,
  spawnUp,
  spawnWorker,
} from "../support/stator-process.js";

afterEach(killAll);

const stream = (gateway, max_tokens: number) =>
  postJson(`${gateway.url}/v1/completions`, { prompt: "Hi", max_tokens, temperature: 0, stream: true });
const textOf = async (response) => (await collect(events(response))).map(({ choices }) => choices[0].text).join("");
const CLEAN_EXIT = { code: 0, signal: null };

async function simMesh(workerCount: number) {
  const gateway = await spawnGateway();
  const workers = await Promise.all(
    Array.from({ length: workerCount }, () => spawnWorker(["--engine=sim", "--join", gateway.meshAddress])),
  );
  await expect.poll(() => readyWorkers(gateway)).toHaveLength(workerCount);
  const serving = (response) => workers.find(({ id }) => id === response.headers.get("x-stator-worker"));
  return { gateway, workers, serving, failovers: async () => (await meshOf(gateway)).gateways[0].stats.failovers };
}

test("SIGTERM lets a worker finish what runs; stator drain hands it over at the deadline; both exit 0", async () => {
  const { gateway, serving, failovers } = await simMesh(3);
  const first = await stream(gateway, 400);
  const exit = serving(first).kill("SIGTERM");
  const expected = await textOf(first);
  expect([await exit, await failovers()]).toEqual([CLEAN_EXIT, 0]);

  const second = await stream(gateway, 8000);
  const drain = await runStator(["drain", serving(second).id, "--url", gateway.url, "--timeout=0"]);
  expect(drain).toMatchObject({ code: 0, stdout: expect.stringContaining("with 1 running") });
  expect([await serving(second).exited, await failovers()]).toEqual([CLEAN_EXIT, 1]);
  let text = "";
  for await (const { choices } of events(second)) {
    text += choices[0].text;
    if (text.length >= expected.length) break;
  }
  expect(text).toBe(expected);
});

test("a draining gateway refuses new work, finishes what runs and exits 0", async () => {
  const { gateway } = await simMesh(1);
  const running = await stream(gateway, 400);
  const exit = gateway.kill("SIGTERM");
  await gateway.waitFor(/is draining/);
  expect([(await fetch(`${gateway.url}/health`)).status, (await stream(gateway, 1)).status]).toEqual([503, 503]);
  expect(await running.text()).toMatch(/"finish_reason":"length".*\n\ndata: \[DONE\]\n\n$/);
  expect(await exit).toEqual(CLEAN_EXIT);
});

test("a second signal ends a worker at once, even in the middle of a model run", async () => {
  const gateway = await spawnGateway();
  const worker = await spawnWorker(["--join", gateway.meshAddress, "--drain-timeout=600"], {
    env: { npm_lifecycle_event: "" },
  });
  await postJson(`${gateway.url}/v1/completions`, { prompt: "Hi", ignore_eos: true, stream: true });
  void worker.kill("SIGTERM");
  await worker.waitFor(/is draining requests=1/);
  expect(await worker.kill("SIGTERM")).toEqual({ code: null, signal: "SIGTERM" });
});

test("killing stator up leaves no worker behind", async () => {
  const up = await spawnUp(["--engine=sim"]);
  const pids = (await readyWorkers(up)).map(({ pid }) => pid);
  expect(pids.filter(isAlive)).toHaveLength(2);
  await up.kill("SIGKILL");
  await expect.poll(() => pids.filter(isAlive)).toEqual([]);
});

test("a model that fails to load is named, with the cause, in the log and in the gateway's health", async () => {
  const folder = scratchFolder();
  writeFileSync(
    join(folder, "config.json"),
    JSON.stringify({ model_type: "mamba", architectures: ["MambaForCausalLM"] }),
  );
  const gateway = await spawnGateway();
  const worker = await runStator(["worker", "--model", folder, "--served-model-name=m", "--join", gateway.meshAddress]);
  expect(worker).toMatchObject({ code: 1, output: expect.stringMatching(/error: .*mamba/i) });
  const health = await fetch(`${gateway.url}/health`);
  expect(health.status).toBe(503);
  expect((await health.json()).failures).toMatchObject([{ model: "m", cause: expect.stringMatching(/mamba/i) }]);
  expect(await (await stream(gateway, 1)).text()).toMatch(/mamba/i);

  const up = await runStator(["up", "--model", folder, "--port=0", "--mesh-port=0"]);
  expect([up.code, up.output.match(/error: .*mamba/gi).length]).toEqual([1, 1]);
});

test("the example worker joins, is served beside another model, and vanishes when it stops", async () => {
  const { gateway } = await simMesh(1);
  const models = async () => (await (await fetch(`${gateway.url}/v1/models`)).json()).data.map(({ id }) => id);
  const example = new StatorProcess([gateway.meshAddress], {
    command: [process.execPath, "examples/custom-worker.mjs"],
  });
  await expect.poll(models).toEqual([MODEL, "reverser"]);
  expect((await runStator(["chat", "--url", gateway.url, "--model=reverser", "hello", "there"])).stdout).toBe(
    "there hello \n",
  );
  expect(await example.kill("SIGTERM")).toEqual(CLEAN_EXIT);
  await expect.poll(models).toEqual([MODEL]);
});

test("a taken port is an error that says what to do", async () => {
  const { address } = await spawnGateway();
  const { code, output } = await runStator([
    "up",
    "--engine=sim",
    "--mesh-port=0",
    "--http-port",
    address.split(":")[1],
  ]);
  expect([code, output]).toEqual([1, expect.stringContaining(`cannot open the port ${address}: it is in use`)]);
});

test.each([
  [["worker", "--endpoint", "dyn://a.b"], "must have the form dyn://namespace.component.endpoint"],
  [["up", "--num-workers", "0"], "--workers must be at least 1, got 0"],
  [["up", "--precision", "q5"], '--precision must be one of f32, f16, bf16, q8, q4, got "q5"'],
  [["gateway", "--port", "80a"], '--port must be a number, got "80a"'],
  [["worker", "--join", "nowhere"], 'join must be HOST:PORT, got "nowhere"'],
])("stator %j exits with a message", async (args, message) => {
  expect(await runStator(args)).toMatchObject({ code: 1, output: expect.stringContaining(message) });
});
