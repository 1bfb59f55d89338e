import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { createClient } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";
import fc from "fast-check";
import { afterEach, beforeEach, expect, onTestFinished, test } from "vitest";
import { AdapterService } from "../../../src/gen/stator/v1/adapter_pb.js";
import { Role } from "../../../src/gen/stator/v1/register_pb.js";
import { Code, GatewayClient } from "../../../src/index.js";
import { Controller } from "../../../src/planner/controller.js";
import { servePlanner } from "../../../src/planner/planner-server.js";
import { scratchFolder } from "../../common/support/scratch-folder.js";
import { useScratchCache } from "../../engine/onnx/support/tiny-model.js";
import { FAMILY_REFERENCE, writeFamilyCheckpoint } from "../../support/family-checkpoint.js";
import { ENDPOINT, LocalMesh, silent } from "../../support/local-mesh.js";
import { writeAdapter } from "../../support/peft-adapter.js";
import { collect, postJson, readAnswer, tokenInput } from "../../support/requests.js";
import { killAll, runStator, spawnUp } from "../../support/stator-process.js";

const { tokens: TEXT } = FAMILY_REFERENCE;
const VERSIONS = ["default", "all-linear", "patterns"];

let local: LocalMesh;
let folder: string;
const pathOf = (version) => join(folder, version);

beforeEach(async () => {
  useScratchCache();
  local = new LocalMesh();
  folder = scratchFolder();
  await writeFamilyCheckpoint(pathOf("base"), "llama-linear", { config: { max_position_embeddings: 32_768 } });
  for (const version of [...VERSIONS, "dora"]) writeAdapter(pathOf(version), version);
});
afterEach(() => Promise.all([local.close(), killAll()]));

/** In q8, where an answer is the same bit for bit however its blocks came to be. */
const startWorker = (flags = {}, mesh = local) =>
  mesh.worker({ engine: "onnx", model: pathOf("base"), blockSize: 4, kvCacheTokens: 32_768, ...flags });
const loraOf = (versions) =>
  Object.entries(versions)
    .map(([name, version]) => `${name}=${pathOf(version)}`)
    .join();
const requestOf = (model, changes = {}, length = 30) => ({
  model,
  input: tokenInput(TEXT.slice(0, length)),
  maxTokens: 3,
  ignoreEos: true,
  logprobs: 0,
  sampling: { temperature: 0 },
  ...changes,
});
const scoresOf = (outputs) => outputs.flatMap(({ logprobs }) => logprobs.map(({ logprob }) => logprob));

async function startGateway(flags = {}, apiKey = undefined) {
  const gateway = await local.gateway(flags);
  const client = new GatewayClient(gateway.address, { apiKey });
  onTestFinished(() => client.close());
  const admin = createClient(AdapterService, createGrpcTransport({ baseUrl: gateway.url }));
  const scores = async (request) => scoresOf(await collect(client.generate(request)));
  const http = async (method, path, body = undefined, key = apiKey) => {
    const headers = { "content-type": "application/json", authorization: `Bearer ${key}` };
    const response = await fetch(gateway.url + path, { method, headers, body: body && JSON.stringify(body) });
    return { status: response.status, ...(await response.json()) };
  };
  return { ...gateway, client, admin, scores, http };
}

/** Gives each answer's scores from a worker of its own mesh, under a new salt, so that no block is reused. */
async function startOracle() {
  const alone = new LocalMesh();
  onTestFinished(() => alone.close());
  const { id } = await startWorker({ lora: loraOf(Object.fromEntries(VERSIONS.map((name) => [name, name]))) }, alone);
  const client = alone.mesh.client(ENDPOINT);
  let count = 0;
  return async (request) => scoresOf(await collect(client.direct(id, { ...request, cacheSalt: `${count++}` })));
}

test("no request gets another adapter's blocks, by reuse, pulls or remote prefill, as adapters are replaced", async () => {
  const flags = { maxLoras: 64, prefixPull: "always", exactTurns: true };
  const workers = [await startWorker(flags), await startWorker({ ...flags, role: "decode" })];
  const prefill = await startWorker({ ...flags, role: "prefill" });
  const [{ admin, client }, oracle] = [await startGateway(), await startOracle()];
  expect(
    new Set(await Promise.all(["base", ...VERSIONS].map(async (model) => `${await oracle(requestOf(model))}`))).size,
  ).toBe(4);

  const served = { base: "base" };
  const digests = [];
  const load = async (name, version) => {
    digests.push((await admin.loadAdapter({ name, path: pathOf(version) })).adapters[0].digest);
    served[name] = version;
  };
  await load("a", "default");
  await load("b", "all-linear");
  const ask = fc.record({
    model: fc.constantFrom("base", "a", "b"),
    worker: fc.nat(1),
    length: fc.constantFrom(9, 22, 30, 48),
    // A client may try to pass for another adapter, by its salt or by the workers' own field.
    trick: fc.constantFrom("", "", "cacheSalt", "adapterDigest"),
  });
  const round = fc.tuple(
    fc.array(ask, { minLength: 1, maxLength: 4 }),
    fc.constantFrom("a", "b"),
    fc.constantFrom(...VERSIONS),
  );
  let [runs, cached] = [0, 0];
  const property = fc.asyncProperty(fc.array(round, { minLength: 3, maxLength: 5 }), async (rounds) => {
    // Each run has prompts of its own, so that it begins with nothing cached.
    const text = [100 + (runs++ % 200), ...TEXT];
    for (const [asks, name, version] of rounds) {
      const check = async ({ model, worker, length, trick }) => {
        const request = requestOf(model, { input: tokenInput(text.slice(0, length)) });
        const own = { workerId: workers[worker].id, ...(trick && { [trick]: digests.at(-1) }) };
        const outputs = await collect(client.generate({ ...request, ...own }));
        cached += outputs[0].cachedTokens;
        expect(scoresOf(outputs)).toEqual(await oracle({ ...request, model: served[model] }));
      };
      await Promise.all(asks.map(check));
      await load(name, version);
    }
  });
  const each = ["base", "a", "b"].map((model) => ({ model, length: 30, trick: "" }));
  const acrossWorkers = [1, 0, 0].map((worker) => [each.map((one) => ({ ...one, worker })), "a", "patterns"]);
  await fc.assert(property, { numRuns: 10, examples: [[acrossWorkers]] });
  const seen = [cached, workers[0].stats().pulledBlocks, workers[1].stats().remotePrefills, prefill.stats().sentBlocks];
  expect(Math.min(...seen)).toBeGreaterThan(0);
  expect(workers.map((worker) => worker.stats().failedPulls)).toEqual([0, 0]);
});

test("an adapter is a model: listed, routed to its workers, counted, and allowed by key", async () => {
  const [, holder] = [await startWorker(), await startWorker({ lora: loraOf({ "acme/sql": "default" }) })];
  await startWorker({ role: "prefill" });
  const apiKeysFile = pathOf("keys.yaml");
  const keys = [
    { name: "admin", key: "admin-key", operator: true },
    { name: "sql", key: "sql-key", models: ["acme/sql"] },
    { name: "plain", key: "plain-key", models: ["base"] },
  ];
  writeFileSync(apiKeysFile, JSON.stringify({ version: 1, keys }));
  const { http, client, admin } = await startGateway(
    { apiKeysFile, remotePrefill: true, modelAlias: "*=base" },
    "admin-key",
  );
  expect((await http("GET", "/v1/models")).data.map(({ id, parent }) => [id, parent])).toEqual([
    ["base", undefined],
    ["acme/sql", "base"],
  ]);
  for (let turn = 0; turn < 4; turn++) {
    const [{ route }] = await collect(client.generate(requestOf("acme/sql", {}, 20 + turn)));
    expect(route).toMatchObject({ workerId: holder.id, model: "acme/sql", prefillWorkerId: "" });
  }

  const chat = (model, key) =>
    http("POST", "/v1/chat/completions", { model, messages: [{ role: "user", content: "Hi" }], max_tokens: 1 }, key);
  expect(await chat(undefined, "sql-key")).toMatchObject({ status: 200, model: "acme/sql" });
  expect(await chat(undefined, "admin-key")).toMatchObject({ status: 200, model: "base" });
  expect([(await chat("base", "sql-key")).status, (await chat("acme/sql", "plain-key")).status]).toEqual([404, 404]);
  expect((await http("GET", "/v1/models", undefined, "plain-key")).data).toHaveLength(1);
  expect((await http("GET", "/v1/usage")).data).toContainEqual(
    expect.objectContaining({ key_name: "sql", model: "acme/sql", requests: 1 }),
  );

  const source = { name: "other", path: pathOf("patterns") };
  for (const call of [
    ["GET", "/v1/adapters"],
    ["POST", "/v1/adapters", source],
    ["DELETE", "/v1/adapters/acme/sql"],
  ])
    expect((await http(call[0], call[1], call[2], "sql-key")).status).toBe(403);
  await expect(admin.loadAdapter(source, { headers: { authorization: "Bearer sql-key" } })).rejects.toMatchObject({
    code: Code.PermissionDenied,
  });
  expect((await http("POST", "/v1/adapters", source)).error.message).toContain("start it with --max-loras");
});

test("an operator adds and removes an adapter, and workers that join later get it", async () => {
  const [first, fixed] = [await startWorker({ maxLoras: 2 }), await startWorker()];
  const [{ http, url, scores }, other] = [await startGateway(), await startGateway()];
  const load = (name, version, more = {}) => http("POST", "/v1/adapters", { name, path: pathOf(version), ...more });
  const holders = async () => (await http("GET", "/v1/adapters")).adapters.flatMap(({ worker_ids: ids }) => ids);
  expect(await load("a/b", "default")).toMatchObject({
    adapters: [{ name: "a/b", model: "base", worker_ids: [first.id] }],
    failures: [{ worker_id: fixed.id, cause: expect.stringContaining("--max-loras") }],
  });
  const expected = await scores(requestOf("a/b"));
  for (const [args, status, message] of [
    [["a/b", "dora"], 400, "use_dora is not supported"],
    [["a/b", "absent"], 400, "must be a folder on the worker's host"],
    [["base", "default"], 400, "name must not be that of a model"],
    [["a b", "default"], 400, "name must be 1 to 128"],
    [["c", "default", { model: "a/b" }], 400, "model must be a base model"],
    [["c", "default", { model: "none" }], 404, '"none" is not served'],
  ])
    expect(await load(...args)).toMatchObject({ status, error: { message: expect.stringContaining(message) } });
  expect((await postJson(`${url}/v1/adapters`, { name: "c", path: pathOf("default") })).status).toBe(415);

  const second = await startWorker({ maxLoras: 2 });
  await expect.poll(holders).toEqual([first.id, second.id].sort());
  expect(await scores(requestOf("a/b", { workerId: second.id }))).toEqual(expected);

  expect(await other.http("DELETE", "/v1/adapters/a%2Fb")).toEqual({ status: 200, failures: [] });
  await startWorker({ maxLoras: 2 });
  await expect(scores(requestOf("a/b"))).rejects.toMatchObject({ code: Code.NotFound });
  expect([await holders(), (await http("DELETE", "/v1/adapters/a/b")).status]).toEqual([[], 404]);
});

/** So long that it is still running whenever a test acts on it. */
const LONG = { maxTokens: 32_000, sampling: { temperature: 1, seed: 5n } };

/** Calls `act` at the first output, and reads on until `isEnough`. The answer must be that of `version` throughout. */
async function expectUnharmed(client, request, version, act, isEnough) {
  const outputs = [];
  for await (const output of client.generate(request)) {
    if (outputs.push(output) === 1) await act();
    if (isEnough(output)) break;
  }
  const scores = scoresOf(outputs);
  expect(scores).toEqual(await (await startOracle())({ ...request, model: version, maxTokens: scores.length }));
  return outputs;
}

test("a running answer keeps its adapter when that is replaced and removed", async () => {
  const worker = await startWorker({ maxLoras: 1, lora: loraOf({ a: "default" }) });
  const { client, admin, scores } = await startGateway();
  let [count, countAtRemoval] = [0, 0];
  const change = async () => {
    const before = await scores(requestOf("a"));
    await admin.loadAdapter({ name: "a", path: pathOf("patterns") });
    expect(await scores(requestOf("a"))).not.toEqual(before);
    await admin.unloadAdapter({ name: "a" });
    expect(worker.stats().running).toBe(1);
    countAtRemoval = worker.stats().contextTokens;
  };
  const isPastRemoval = ({ tokenIds }) => {
    count += tokenIds.length;
    return count > countAtRemoval + 20;
  };
  await expectUnharmed(client, requestOf("a", LONG), "default", change, isPastRemoval);
});

test("an answer moves and resumes only where its adapter's digest is the same", async () => {
  const start = (version) => startWorker(version ? { lora: loraOf({ a: version }) } : {});
  const [victim, , replaced] = [await start("default"), await start(), await start("patterns")];
  const { client } = await startGateway();
  const request = requestOf("a", { ...LONG, workerId: victim.id });
  let heir;
  const lose = async () => {
    await victim.drain(0);
    heir = await start("default");
  };
  const hasMoved = ({ route }) => route && route.workerId !== victim.id;
  const outputs = await expectUnharmed(client, request, "default", lose, hasMoved);
  expect(outputs.at(-1).route.workerId).toBe(heir.id);

  const tokens = outputs.flatMap(({ tokenIds }) => tokenIds).slice(0, 2);
  const resume = { tokenIds: tokens.slice(0, 1), fingerprint: outputs[0].route.fingerprint };
  expect(await readAnswer(client.generate({ ...request, workerId: "", maxTokens: 2, resume }))).toMatchObject({
    tokens: tokens.slice(1),
    workers: [heir.id],
  });
  expect(replaced.stats().computedPromptTokens).toBe(0);
});

test.each([
  [{ lora: "a=b", engine: "sim" }, /--engine must be onnx.* with --lora/],
  [{ lora: "a=b", device: "cuda" }, '--device must be cpu with --lora, got "cuda"'],
  [{ maxLoras: 1, device: "webgpu" }, "--device must be cpu with --max-loras"],
  [{ lora: "a=b,c=d", maxLoras: 1 }, "--max-loras must be at least the 2 of --lora"],
  [{ lora: "a=b,a=c" }, '--lora must give "a" only once'],
  [{ lora: "./a" }, "--lora must be NAME=PATH"],
  [{ lora: "base=./a" }, "name must not be the base model's"],
  [{ lora: "a=./absent" }, 'cannot load the adapter "a" from "./absent"'],
])("a worker refuses %j", async (flags, message) => {
  await expect(startWorker(flags)).rejects.toThrow(message);
});

test("an adapter of a model on demand is listed, and its request loads the model", async () => {
  let count = 0;
  const scaler = {
    count: async () => count,
    failureOf: async () => undefined,
    async scale(_, wanted) {
      count = wanted;
      void startWorker({ lora: loraOf({ a: "default" }), maxLoras: 1 });
    },
  };
  const controller = new Controller(local.mesh.peers("dynamo"), scaler, silent);
  const range = { minReplicas: 0, maxReplicas: 1, idleTimeoutMs: 600_000 };
  await controller.declare([{ name: "tuned", model: "base", adapters: ["a"], role: Role.WORKER, ...range }]);
  await servePlanner(local.mesh, controller, "dynamo", {});
  const { http, admin } = await startGateway();
  const names = async () => (await http("GET", "/v1/models")).data.map(({ id }) => id);
  const ask = () => http("POST", "/v1/completions", { model: "a", prompt: TEXT, max_tokens: 1 });
  await expect.poll(names).toEqual(["base", "a"]);
  expect([count, await ask()]).toMatchObject([0, { status: 200, model: "a" }]);
  await admin.unloadAdapter({ name: "a" });
  expect([await names(), (await ask()).status]).toEqual([["base"], 404]);
});

test("a mesh file gives adapters to every rank, from folders beside it, and an operator adds one", async () => {
  const service = { role: "worker", "max-loras": 2, "data-parallel-size": 2, lora: { a: "./default" } };
  writeFileSync(pathOf("mesh.yaml"), JSON.stringify({ version: 1, services: { gateway: {}, tuned: service } }));
  const { url } = await spawnUp(["-f", pathOf("mesh.yaml"), "--model", pathOf("base"), "--threads=1"]);
  const admin = createClient(AdapterService, createGrpcTransport({ baseUrl: url }));
  const holders = async () =>
    (await admin.listAdapters({})).adapters.map(({ name, workerIds }) => [name, workerIds.length]);
  await expect.poll(holders).toEqual([["a", 2]]);
  const lora = (...words) => runStator(["lora", ...words, "--url", url], { cwd: folder });
  expect(await lora("add", "b", "patterns")).toMatchObject({ code: 0, stdout: expect.stringMatching(/^b +base /m) });
  await expect.poll(holders).toEqual([
    ["a", 2],
    ["b", 2],
  ]);
  const response = await postJson(`${url}/v1/completions`, { model: "b", prompt: TEXT, max_tokens: 2 });
  expect(await response.json()).toMatchObject({ model: "b", usage: { prompt_tokens: 48 } });
  expect((await lora("rm", "a")).code).toBe(0);
  expect(await lora("rm", "a")).toMatchObject({ code: 1, output: expect.stringContaining('there is no adapter "a"') });
  expect((await lora("list")).stdout).toMatch(/^NAME .*\nb +base +\w{32} +2\n$/);
});
