import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { afterAll, afterEach, expect, test } from "vitest";
import { postJson } from "../support/requests.js";
import { isAlive, killAll, MODEL, meshOf, runStator, StatorProcess } from "../support/stator-process.js";

const folder = mkdtempSync(join(tmpdir(), "stator-mesh-files-"));
afterEach(killAll);
afterAll(() => rmSync(folder, { recursive: true }));

const example = (name: string) => fileURLToPath(new URL(`../../examples/meshes/${name}.yaml`, import.meta.url));

function written(name: string, text: string) {
  writeFileSync(join(folder, name), text);
  return join(folder, name);
}

async function up(file: string, ...flags: string[]) {
  const stator = new StatorProcess(["up", "-f", file, "--engine=sim", "--port=0", "--mesh-port=0", ...flags]);
  await stator.waitFor(/Ctrl-C stops it/);
  const [, url, meshAddress] = /is listening url="(\S+)" mesh="(\S+)"/.exec(stator.output) ?? [];
  return Object.assign(stator, { url, meshAddress });
}

async function ask({ url }, content = "Tell me about the sea. ".repeat(40)) {
  const body = { model: MODEL, messages: [{ role: "user", content }], max_tokens: 4, ignore_eos: true };
  const response = await postJson(`${url}/v1/chat/completions`, body);
  const { usage } = await response.json();
  expect(usage.completion_tokens).toBe(4);
  return { worker: response.headers.get("x-stator-worker"), cached: usage.prompt_tokens_details.cached_tokens };
}

const shapeOf = async (gateway) =>
  (await meshOf(gateway)).instances.map(({ role, state, engine }) => `${state} ${engine} ${role}`).sort();

test("aggregated.yaml takes its two workers in turn", async () => {
  const mesh = await up(example("aggregated"));
  expect(mesh.url).not.toMatch(/:8000$/);
  expect(await shapeOf(mesh)).toEqual(["ready sim worker", "ready sim worker"]);
  expect((await ask(mesh)).worker).not.toBe((await ask(mesh)).worker);
});

test("kv-routed.yaml serves a repeated prompt from a cache", async () => {
  const mesh = await up(example("kv-routed"));
  expect(await shapeOf(mesh)).toEqual(["ready sim worker", "ready sim worker"]);
  await ask(mesh);
  await expect.poll(async () => (await ask(mesh)).cached).toBeGreaterThan(200);
});

test("disaggregated.yaml answers from its decode worker", async () => {
  const mesh = await up(example("disaggregated"));
  expect(await shapeOf(mesh)).toEqual(["ready sim decode", "ready sim prefill"]);
  const { worker } = await ask(mesh);
  expect((await meshOf(mesh)).instances.find(({ id }) => id === worker).role).toBe("decode");
});

test("data-parallel.yaml is one worker of two ranks", async () => {
  const mesh = await up(example("data-parallel"));
  const { instances } = await meshOf(mesh);
  expect(instances).toMatchObject([{ role: "worker", ranks: [{ state: "ready" }, { state: "ready" }] }]);
  expect((await ask(mesh)).worker).toBe(instances[0].id);
});

test("a file of workers joins a file of two gateways, and each stops all of its processes", async () => {
  const gateways = await up(written("gateways.yaml", "services: {gateway: {replicas: 2}}"));
  const workers = await up(
    written("workers.yaml", `services: {worker: {model: ${MODEL}}}`),
    "--join",
    gateways.meshAddress,
  );
  expect(workers.url).toBeUndefined();
  const urls = [...gateways.output.matchAll(/is listening url="(\S+)"/g)].map(([, url]) => url);
  expect(urls).toHaveLength(2);
  for (const url of urls) {
    await expect.poll(() => shapeOf({ url })).toEqual(["ready sim worker"]);
    await ask({ url });
  }
  const pids = Object.values(await meshOf(gateways)).flatMap((list) => list.map(({ pid }) => pid));
  for (const stator of [workers, gateways]) expect(await stator.kill("SIGTERM")).toEqual({ code: 0, signal: null });
  expect(pids.filter(isAlive)).toEqual([]);
});

test("--dry-run prints each process's command", async () => {
  const { code, stdout } = await runStator(["up", "-f", example("kv-routed"), "--dry-run", "--workers=3"]);
  expect(code).toBe(0);
  expect(stdout).toMatch(/^worker\[2] +stator worker .*--block-size=32 --kv-cache-memory=536870912/m);
});
