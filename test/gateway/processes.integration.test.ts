import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Client } from "undici";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { GenerateService } from "../../src/gen/stator/v1/generate_pb.js";
import { MeshService } from "../../src/gen/stator/v1/mesh_pb.js";
import { GrpcChannel } from "../../src/rpc/grpc-channel.js";
import { TestCa } from "../support/certificates.js";
import { range } from "../support/sim-scheduler.js";
import { isAlive, killAll, runStator, StatorProcess, spawnGateway, spawnWorker } from "../support/stator-process.js";

const PROCESSES = 3;
const KEYS = {
  operator: "operator-0123456789abcdef",
  rated: "rated-0123456789abcdef",
  narrow: "narrow-0123456789abcdef",
  thrifty: "thrifty-0123456789abcdef",
};
const folder = mkdtempSync(join(tmpdir(), "stator-processes-"));
let gateway;

/** On a connection of its own, so each call goes to the next process. */
async function call(key, method, path, body?) {
  const client = new Client(gateway.url);
  const headers = { authorization: `Bearer ${KEYS[key]}` };
  const response = await client.request({ method, path, headers, body: body && JSON.stringify(body) });
  const read = () => response.body.text().finally(() => client.close());
  return {
    status: response.statusCode,
    read,
    json: async () => JSON.parse(await read()),
    leave: () => client.destroy(),
  };
}
const complete = (key, fields = {}) =>
  call(key, "POST", "/v1/completions", { prompt: "One, two,", max_tokens: 2, ...fields });
const statusOf = async (pending) => {
  const { status, read } = await pending;
  await read();
  return status;
};
const gateways = async () =>
  (await (await call("operator", "GET", "/v1/mesh")).json()).gateways.filter(({ state }) => state === "ready");
async function untilAllServe() {
  const statuses = async () => {
    const all = [];
    for (const _ of range(PROCESSES)) all.push(await statusOf(call("operator", "GET", "/health")));
    return all;
  };
  await expect.poll(async () => (await gateways()).length).toBe(PROCESSES);
  await expect.poll(statuses).toEqual(Array(PROCESSES).fill(200));
}

beforeAll(async () => {
  const keys = [
    { name: "operator", key: KEYS.operator, operator: true },
    { name: "rated", key: KEYS.rated, "rate-limit": 4 },
    { name: "thrifty", key: KEYS.thrifty, "token-limit": 10 },
    { name: "narrow", key: KEYS.narrow, "max-open-requests": 1 },
  ];
  writeFileSync(join(folder, "keys.yaml"), JSON.stringify({ version: 1, keys }));
  gateway = await spawnGateway([`--processes=${PROCESSES}`, `--api-keys-file=${join(folder, "keys.yaml")}`]);
  await spawnWorker([`--join=${gateway.meshAddress}`]);
});
afterAll(async () => {
  await killAll();
  rmSync(folder, { recursive: true });
});

test("every process serves HTTP and gRPC on the one port, and its metrics and usage cover them all", async () => {
  await untilAllServe();
  const texts = [];
  for (const _ of range(PROCESSES))
    texts.push((await (await complete("operator", { temperature: 0 })).json()).choices[0].text);
  for (const _ of range(PROCESSES)) {
    const channel = new GrpcChannel(gateway.address);
    async function* commands() {
      const start = { input: { case: "text", value: "One, two," }, maxTokens: 2, sampling: { temperature: 0 } };
      yield { command: { case: "start", value: start } };
    }
    let text = "";
    for await (const { outputs } of channel
      .client(GenerateService)
      .generate(commands(), { headers: { "x-api-key": KEYS.operator } }))
      text += outputs.map((output) => output.text).join("");
    channel.close();
    texts.push(text);
  }
  expect(texts).toEqual(Array(2 * PROCESSES).fill(" three,"));

  const metrics = await (await call("operator", "GET", "/metrics")).read();
  const counts = [
    ...metrics.matchAll(/^stator_time_to_first_token_seconds_count\{process="(\d)",model=".+"\} (\d+)$/gm),
  ];
  expect(counts.map(([, index, count]) => `${index}: ${count}`).sort()).toEqual(["0: 2", "1: 2", "2: 2"]);
  expect(metrics.match(/^# TYPE stator_active_requests /gm)).toHaveLength(1);
  expect(JSON.stringify(await (await call("operator", "GET", "/v1/usage")).json())).toContain('"requests":6');
});

test("the dashboard shows the whole port's work, through any process", async () => {
  const dashboard = async (path = "") => (await call("operator", "GET", `/v1/dashboard${path}`)).json();
  const before = new Set((await dashboard()).recent.map(({ requestId }) => requestId));
  const streams = [];
  for (const _ of range(PROCESSES))
    streams.push(await complete("operator", { stream: true, max_tokens: 2000, ignore_eos: true }));
  for (const _ of range(PROCESSES)) expect(await dashboard()).toMatchObject({ openRequests: PROCESSES });
  for (const { leave } of streams) await leave();
  await expect.poll(dashboard).toMatchObject({ openRequests: 0 });

  const { gatewayId, recent } = await dashboard();
  const added = recent.filter(({ requestId }) => !before.has(requestId));
  expect(added.map(({ outcome }) => outcome)).toEqual(Array(PROCESSES).fill("cancelled"));
  const [{ requestId, routes }] = added;
  for (const _ of range(PROCESSES)) expect(await dashboard()).toMatchObject({ gatewayId, recent });
  for (const _ of range(PROCESSES))
    expect(await dashboard(`/workers/${requestId}`)).toEqual({ workers: [routes[0].workerId] });
  for (const _ of range(PROCESSES)) {
    const channel = new GrpcChannel(gateway.address);
    const activity = await channel.client(MeshService).getActivity({}, { headers: { "x-api-key": KEYS.operator } });
    channel.close();
    expect([activity.gatewayId, activity.recent.length]).toEqual([gatewayId, recent.length]);
  }

  // No process has this share of failures among its own requests.
  expect(await statusOf(complete("operator", { temperature: -1 }))).toBe(400);
  const requestsPerFailure = async () => {
    const { requestsPerSecond, failuresPerSecond } = (await dashboard()).lastMinute;
    return Math.round(requestsPerSecond / failuresPerSecond);
  };
  for (const _ of range(PROCESSES)) await expect.poll(requestsPerFailure).toBe(recent.length + 1);
});

test("a key's limits are for the port, and not for each process", async () => {
  const statuses = [];
  for (const _ of range(6)) statuses.push(await statusOf(complete("rated")));
  expect(statuses).toEqual([200, 200, 200, 200, 429, 429]);

  expect(await statusOf(complete("thrifty", { max_tokens: 30, ignore_eos: true }))).toBe(200);
  for (const _ of range(PROCESSES)) expect(await statusOf(complete("thrifty"))).toBe(429);

  const open = await complete("narrow", { stream: true, max_tokens: 2000, ignore_eos: true });
  for (const _ of range(PROCESSES)) expect(await statusOf(complete("narrow"))).toBe(429);
  await open.leave();
  await expect.poll(() => statusOf(complete("narrow"))).toBe(200);
});

test("a stored response is found through any process, by its key alone, until it is deleted", async () => {
  let previous_response_id;
  for (const turn of range(4)) {
    const body = { input: `Turn ${turn}`, max_output_tokens: 16, previous_response_id };
    previous_response_id = (await (await call("operator", "POST", "/v1/responses", body)).json()).id;
  }
  const path = `/v1/responses/${previous_response_id}`;
  for (const _ of range(PROCESSES)) expect(await statusOf(call("narrow", "GET", path))).toBe(404);
  for (const _ of range(PROCESSES)) {
    const { data } = await (await call("operator", "GET", `${path}/input_items?order=asc`)).json();
    const asked = data.filter(({ role }) => role === "user").map(({ content }) => content[0].text);
    expect(asked).toEqual(["Turn 0", "Turn 1", "Turn 2", "Turn 3"]);
  }
  expect(await statusOf(call("operator", "DELETE", path))).toBe(200);
  for (const _ of range(PROCESSES)) expect(await statusOf(call("operator", "GET", path))).toBe(404);
});

test("a process that is killed is replaced, and a stop drains them all", async () => {
  const { pid: victim } = (await gateways()).find(({ pid }) => pid !== gateway.pid);
  // One of these is dealt to it while it is frozen, and is served by the first process once it has ended.
  process.kill(victim, "SIGSTOP");
  let answered = 0;
  const calls = range(PROCESSES).map(() => statusOf(call("operator", "GET", "/live")).finally(() => answered++));
  await expect.poll(() => answered).toBe(PROCESSES - 1);
  process.kill(victim, "SIGKILL");
  expect(await Promise.all(calls)).toEqual(Array(PROCESSES).fill(200));
  await gateway.waitFor(/a gateway has restarted/);
  await untilAllServe();
  const pids = (await gateways()).map(({ pid }) => pid);

  const streams = [];
  for (const _ of range(PROCESSES))
    streams.push(await complete("operator", { stream: true, max_tokens: 40, ignore_eos: true }));
  const exited = gateway.kill("SIGTERM");
  for (const { read } of streams) expect(await read()).toContain('"finish_reason":"length"');
  expect(await exited).toMatchObject({ code: 0 });
  expect(pids.filter(isAlive)).toEqual([]);
});

test("the processes serve TLS, and find each other under mutual TLS with a token", async () => {
  const ca = new TestCa();
  onTestFinished(() => ca.remove());
  const { certFile, keyFile } = ca.issue();
  const tls = [`--tls-cert=${certFile}`, `--tls-key=${keyFile}`];
  const meshTls = [`--mesh-cert=${certFile}`, `--mesh-key=${keyFile}`, `--mesh-ca=${ca.certFile}`];
  const env = { STATOR_JOIN_TOKEN: "sixteen-or-more-characters" };
  const secure = new StatorProcess(["gateway", "--processes=2", "--port=0", "--mesh-port=0", ...tls, ...meshTls], {
    env,
  });
  const [, url] = await secure.waitFor(/url="(https:\S+)"/);
  const readyGateways = async () => {
    const client = new Client(url, { connect: { ca: ca.cert } });
    const { gateways } = await (await client.request({ method: "GET", path: "/v1/mesh" })).body.json();
    await client.close();
    return gateways.filter(({ state }) => state === "ready").length;
  };
  await expect.poll(async () => [await readyGateways(), await readyGateways()]).toEqual([2, 2]);
});

test("one advertised port cannot stand for several processes", async () => {
  const { code, output } = await runStator(["gateway", "--processes=2", "--advertise=localhost:7001", "--port=0"]);
  expect([code, output]).toEqual([1, expect.stringContaining("--advertise must have no port")]);
});
