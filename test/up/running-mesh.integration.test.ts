import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, afterEach, expect, test } from "vitest";
import { freePorts } from "../support/consul.js";
import { postJson } from "../support/requests.js";
import { EMBEDDER, RERANKER } from "../support/scripted-rows.js";
import { killAll, MODEL, meshOf, readyWorkers, runStator, StatorProcess } from "../support/stator-process.js";

const folder = mkdtempSync(join(tmpdir(), "stator-running-"));
const path = join(folder, "mesh.yaml");
const write = (common, services) => writeFileSync(path, JSON.stringify({ common, services }));
afterEach(killAll);
afterAll(() => rmSync(folder, { recursive: true }));

async function up() {
  const stator = new StatorProcess(["up", "-f", path, "--port=0"]);
  await stator.waitFor(/Ctrl-C stops it/);
  const [, url] = await stator.waitFor(/is ready: .* at (\S+)/);
  const post = async (route, body) => {
    const response = await postJson(url + route, body);
    return response.ok ? "ok" : `${response.status} ${await response.text()}`;
  };
  return Object.assign(stator, { url, post });
}

test("follows its file, SIGHUP and `stator scale` under load, and no request fails", async () => {
  const [meshPort] = await freePorts(1);
  const common = { model: MODEL, engine: "sim", simSpeedup: 10 };
  const chat = { role: "worker", servedModelName: "chat", meshPort };
  const gateway = { meshPort: 0 };
  write(common, { gateway, chat });
  const stator = await up();
  const outcomes = new Set();
  let isDone = false;
  const client = async () => {
    for (; !isDone; await sleep(20))
      outcomes.add(
        await stator.post("/v1/completions", { model: "chat", prompt: "Hi", max_tokens: 16, ignore_eos: true }),
      );
  };
  const clients = Promise.all([client(), client()]);
  const workers = async () => (await readyWorkers(stator)).map(({ model }) => model).sort();
  const contexts = async () => {
    const { data } = await (await fetch(`${stator.url}/v1/models`)).json();
    return Object.fromEntries(data.map(({ id, max_model_len }) => [id, max_model_len]));
  };
  const slowly = { timeout: 90_000 };

  // Its port is fixed, so the only worker must stop before its successor starts.
  const changed = { gateway: { ...gateway, modelAlias: "old=chat" }, chat: { ...chat, contextLength: 512 } };
  write(common, changed);
  await expect.poll(contexts, slowly).toEqual({ chat: 512, old: 512 });
  await expect.poll(workers, slowly).toEqual(["chat"]);

  const [{ pid }] = await readyWorkers(stator);
  write(common, { ...changed, chat: { ...chat, contextLenght: 1 } });
  await stator.waitFor(/keeping the last good .*did you mean/);
  write(common, { ...changed, gateway: { ...gateway, maxFailovers: 1 } });
  await stator.waitFor(/keeping the last good .*max-failovers of the gateway cannot change/);
  write(common, { ...changed, more: { role: "worker", engine: "onnx", model: "./nope" } });
  await stator.waitFor(/keeping the last good .*nope/);
  expect(await readyWorkers(stator)).toMatchObject([{ pid }]);

  const renamed = { role: "worker", servedModelName: "chat" };
  write(common, { gateway, renamed, broken: { role: "worker", servedModelName: "other", model: "./nope" } });
  stator.child.kill("SIGHUP");
  await stator.waitFor(/the service broken cannot start/);
  await expect.poll(async () => (await meshOf(stator)).instances.map((each) => each.pid), slowly).not.toContain(pid);

  const scale = (...args) => runStator(["scale", ...args, "--url", stator.url]);
  expect((await scale("renamed", "2")).stdout).toContain("renamed will have 2 replicas");
  await expect.poll(workers, slowly).toEqual(["chat", "chat"]);
  expect((await scale("gateway", "0")).output).toContain("replicas must be at least 1 for gateway");
  isDone = true;
  await clients;
  expect([...outcomes]).toEqual(["ok"]);

  expect(await runStator(["drain", "chat", "--url", stator.url])).toMatchObject({ code: 0 });
  await expect.poll(workers).toEqual([]);
  expect((await stator.kill("SIGTERM")).code).toBe(0);
}, 300_000);

test("three real models, of which two fit, serve a mixed load and are unloaded when idle", async () => {
  const services = {
    gateway: { meshPort: 0 },
    chat: { role: "worker", model: MODEL, kvCacheMemory: "50M" },
    vectors: { role: "worker", model: EMBEDDER },
    scores: { role: "worker", model: RERANKER },
    missing: { role: "worker", model: "./nope" },
  };
  const common = { minReplicas: 0, maxMemory: "900M", threads: 1 };
  write(common, services);
  const stator = await up();
  const requests = [
    ["/v1/chat/completions", { model: MODEL, messages: [{ role: "user", content: "Hi" }], max_tokens: 4 }],
    ["/v1/embeddings", { model: EMBEDDER, input: "A cat" }],
    ["/v1/rerank", { model: RERANKER, query: "cat", documents: ["A cat", "Tax"] }],
  ];
  expect(await readyWorkers(stator)).toEqual([]);
  const outcomes = await Promise.all([...requests, ...requests].map((request) => stator.post(...request)));
  for (const request of requests.slice(0, 2)) outcomes.push(await stator.post(...request));
  expect(new Set(outcomes)).toEqual(new Set(["ok"]));
  expect([stator.output, (await readyWorkers(stator)).length]).toEqual([
    expect.stringContaining("needs its memory"),
    2,
  ]);
  expect(await stator.post("/v1/completions", { model: "nope", prompt: "Hi" })).toMatch(/^503 .*cannot start.*nope/);

  write({ ...common, idleTimeout: 1 }, services);
  await expect.poll(async () => (await meshOf(stator)).instances, { timeout: 60_000 }).toEqual([]);
  const [gateway] = (await meshOf(stator)).gateways;
  for (const source of [`--url=${stator.url}`, `--join=${gateway.address}`])
    expect((await runStator(["status", source])).stdout).toMatch(/vectors .* 0 to 1 /);
}, 300_000);
