import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { createClient } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";
import { afterEach, expect, onTestFinished, test, vi } from "vitest";
import { resolveOptions } from "../../src/cli/options/option-spec.js";
import { MeshService } from "../../src/gen/stator/v1/mesh_pb.js";
import { Role } from "../../src/gen/stator/v1/register_pb.js";
import { Controller } from "../../src/planner/controller.js";
import { plannerBinding, runController, servePlanner } from "../../src/planner/planner-server.js";
import { GATEWAY_COMMAND_OPTIONS, openGateway } from "../../src/roles/gateway.js";
import { LocalMesh, silent } from "../support/local-mesh.js";
import { postJson } from "../support/requests.js";

let mesh: LocalMesh;
afterEach(() => mesh.close());

/** Simulated workers behind a real gateway. Each model takes its `size` of `room`, and "broken" cannot start. */
async function meshOf(sizes, { room = Infinity, idleTimeoutMs = 600_000, maxReplicas = 1, gatewayFlags = {} } = {}) {
  mesh = new LocalMesh();
  const [counts, workers, history] = [new Map(), new Map(), []];
  const scaler = {
    count: async (name) => counts.get(name) ?? 0,
    failureOf: async (name) => (name === "broken" && counts.get(name) ? "its weights are missing" : undefined),
    async scale(name, count) {
      history.push(`${name} ${count}`);
      counts.set(name, count);
      if (count === 0) void workers.get(name)?.then((worker) => worker.drain());
      else if (name !== "broken") workers.set(name, mesh.worker({ servedModelName: name, simSpeedup: 20 }));
    },
    shortage: async (wanted) =>
      [...wanted].reduce((sum, [name, count]) => sum + count * sizes[name], 0) > room ? "it does not fit" : undefined,
  };
  const controller = new Controller(mesh.mesh.peers("dynamo"), scaler, silent, { graceMs: 50, turnMs: 300 });
  const declared = { role: Role.WORKER, minReplicas: 0, maxReplicas, idleTimeoutMs };
  await controller.declare(Object.keys(sizes).map((name) => ({ ...declared, name, model: name })));
  const planner = await servePlanner(mesh.mesh, controller, "dynamo", {});
  const { url, service: gateway } = await mesh.gateway(gatewayFlags);
  const ask = async (model, headers = {}, fields = {}) => {
    const body = { model, prompt: "Hi", max_tokens: 4, ignore_eos: true, ...fields };
    const response = await postJson(`${url}/v1/completions`, body, { headers });
    const { error, usage } = await response.json();
    return error ? `${response.status} ${error.message}` : usage.completion_tokens;
  };
  const get = async (path) => (await fetch(url + path)).json();
  return { url, ask, get, history, scaler, planner, gateway };
}

test("lists a model that is not loaded, loads it once for many requests, and unloads it when idle", async () => {
  const { ask, get, history } = await meshOf({ a: 1 }, { idleTimeoutMs: 500, gatewayFlags: { modelAlias: "gpt-*=a" } });
  expect([(await get("/v1/models")).data.map(({ id }) => id), await get("/health"), history]).toMatchObject([
    ["a"],
    { status: "ready", models: [] },
    [],
  ]);
  expect(await Promise.all(["a", "gpt-5", undefined].map((model) => ask(model)))).toEqual([4, 4, 4]);
  await expect.poll(() => history).toEqual(["a 1", "a 0"]);
  expect((await get("/v1/mesh")).services).toMatchObject([{ replicas: 0, reason: "it has had no request for 0.5 s" }]);
  expect(await ask("a")).toBe(4);
});

test("loads nothing for a model that is not declared, a bad request, or a key that may not use it", async () => {
  const folder = mkdtempSync(join(tmpdir(), "stator-keys-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const key = "made-up-key-0123456789";
  writeFileSync(join(folder, "keys"), JSON.stringify({ version: 1, keys: [{ name: "one", key, models: ["a", "c"] }] }));
  const { ask, url, history } = await meshOf({ a: 1, b: 1 }, { gatewayFlags: { apiKeysFile: join(folder, "keys") } });
  const headers = { authorization: `Bearer ${key}` };
  const answers = [await ask("c", headers), await ask("b", headers), await ask("a", headers, { temperature: -1 })];
  const { status } = await postJson(`${url}/v1/mesh/scale`, { service: "b", replicas: 1 }, { headers });
  expect([answers.map((answer) => answer.slice(0, 3)), status, history]).toEqual([["404", "404", "400"], 403, []]);
});

test("asks which model is meant, whichever are loaded", async () => {
  const { ask } = await meshOf({ a: 1, b: 1 });
  const refusal = expect.stringContaining('400 model must be one of "a", "b"');
  expect([await ask(undefined), await ask("a"), await ask(undefined)]).toEqual([refusal, 4, refusal]);
});

test("the dashboard's chat offers models that are not loaded, after those that are known to generate", async () => {
  const { ask, get } = await meshOf({ a: 1, b: 1 });
  await ask("b");
  expect((await get("/v1/dashboard")).chatModels).toEqual(["b", "a"]);
});

test("the least recently used idle model makes room, and no other", async () => {
  const { ask, history } = await meshOf({ a: 1, b: 1, c: 1 }, { room: 2 });
  for (const model of ["a", "b", "a", "c"]) {
    expect(await ask(model)).toBe(4);
    await sleep(150);
  }
  expect(history).toEqual(["a 1", "b 1", "b 0", "c 1"]);
});

test("one worker starts for a request, and the others follow as far as memory is free", async () => {
  const { ask, history } = await meshOf({ a: 1 }, { room: 2, maxReplicas: 3 });
  expect(await ask("a")).toBe(4);
  await expect.poll(() => history).toEqual(["a 1", "a 2"]);
});

test("models that are never idle take turns, and no request fails", async () => {
  const { ask, history } = await meshOf({ a: 1, b: 1 }, { room: 1 });
  const answers = { a: new Set(), b: new Set() };
  const client = async (model) => {
    while (history.length < 5) answers[model].add(await ask(model));
  };
  await Promise.all(["a", "a", "b", "b"].map(client));
  expect(answers).toEqual({ a: new Set([4]), b: new Set([4]) });
});

test("a model that cannot start or cannot fit fails its requests with the cause, and harms no other", async () => {
  const { ask, history } = await meshOf({ a: 1, broken: 1, huge: 3 }, { room: 2 });
  expect([await ask("a"), await ask("broken"), await ask("huge"), await ask("broken"), await ask("a")]).toEqual([
    4,
    '503 the model "broken" cannot start: its weights are missing',
    '503 the model "huge" cannot start: it does not fit',
    '503 the model "broken" cannot start: its weights are missing',
    4,
  ]);
  expect(history).not.toContain("a 0");
});

test("a model whose sizing waits for the hub holds up no other", async () => {
  const { ask, scaler } = await meshOf({ a: 1, slow: 1 });
  let answer;
  const answered = new Promise((resolve) => (answer = resolve));
  const shortage = vi.spyOn(scaler, "shortage").mockImplementation(async (counts) => {
    if (counts.get("slow")) await answered;
  });
  const slow = ask("slow");
  await expect.poll(() => shortage.mock.calls.length).toBeGreaterThan(0);
  expect(await ask("a")).toBe(4);
  answer();
  expect(await slow).toBe(4);
});

test("asks every planner of a model, and fails only if none can start a worker that answers", async () => {
  const { ask, get } = await meshOf({ broken: 1 });
  const counts = { prefill: 0, decode: 0 };
  for (const role of ["prefill", "decode"]) {
    const scaler = {
      count: async () => counts[role],
      failureOf: async () => undefined,
      async scale(_, count) {
        counts[role] = count;
        if (role === "decode") await mesh.worker({ role, servedModelName: "broken", simSpeedup: 20 });
      },
    };
    const controller = new Controller(mesh.mesh.peers("dynamo"), scaler, silent);
    const range = { minReplicas: 0, maxReplicas: 1, idleTimeoutMs: 600_000 };
    await controller.declare([{ name: role, model: "broken", role: Role[role.toUpperCase()], ...range }]);
    await servePlanner(mesh.mesh, controller, "dynamo", {});
  }
  await expect.poll(async () => (await get("/v1/mesh")).services).toHaveLength(3);
  expect([await ask("broken"), counts]).toEqual([4, { prefill: 1, decode: 1 }]);
});

test("a gateway that stops with its planner does not keep requests waiting", async () => {
  const { ask, scaler, planner, gateway } = await meshOf({ a: 1 });
  const scale = vi.spyOn(scaler, "scale").mockResolvedValue();
  const answer = ask("a");
  await expect.poll(() => scale.mock.calls.length).toBeGreaterThan(0);
  await Promise.all([planner.drain(0), gateway.drain(600_000)]);
  expect(await answer).toBe('503 the gateway stopped before the model "a" had loaded');
});

test("nor does one that is its own planner, as in `stator up`", async () => {
  mesh = new LocalMesh();
  let count = 0;
  const scaler = { count: async () => count, failureOf: async () => undefined, scale: async () => void count++ };
  const controller = new Controller(mesh.mesh.peers("dynamo"), scaler, silent);
  const range = { minReplicas: 0, maxReplicas: 1, idleTimeoutMs: 600_000 };
  await controller.declare([{ name: "a", model: "a", role: Role.WORKER, ...range }]);
  const values = resolveOptions(GATEWAY_COMMAND_OPTIONS, { port: 0, meshPort: 0 }, {});
  const { service, catalog, publicUrl } = await openGateway(mesh.mesh, values, [plannerBinding(controller)]);
  void runController(controller, service);
  await expect.poll(() => catalog.offered).toEqual(["a"]);
  const answer = postJson(`${publicUrl}/v1/completions`, { model: "a", prompt: "Hi" });
  await expect.poll(() => count).toBe(1);
  await service.drain(600_000);
  expect((await (await answer).json()).error.message).toBe('the gateway stopped before the model "a" had loaded');
});

test("an operator scales by gRPC and by HTTP, within the range", async () => {
  const { url, history } = await meshOf({ a: 1 });
  const client = createClient(MeshService, createGrpcTransport({ baseUrl: url }));
  await expect(client.scaleService({ service: "a", replicas: 2 })).rejects.toThrow(
    "from 0 to 1 for the service a, got 2",
  );
  await expect(client.scaleService({ service: "a" })).rejects.toThrow("replicas must be");
  await expect(client.scaleService({ service: "z", replicas: 1 })).rejects.toThrow("the services are a");
  const { service } = await client.scaleService({ service: "a", replicas: 1 });
  const reply = await postJson(`${url}/v1/mesh/scale`, { service: "a", replicas: 0 });
  expect([service.replicas, await reply.json(), history]).toMatchObject([
    1,
    { service: { replicas: 0 } },
    ["a 1", "a 0"],
  ]);
});
