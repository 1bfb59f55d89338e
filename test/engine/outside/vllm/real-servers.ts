// Run by live.ts, in a network namespace where these fixed ports are free.
import { writeFileSync } from "node:fs";
import { afterAll, beforeAll, describe, expect, inject, test } from "vitest";
import { GatewayClient } from "../../../../src/index.js";
import greedy from "../../../fixtures/reference/greedy.json" with { type: "json" };
import { LocalMesh } from "../../../support/local-mesh.js";
import { postJson, readAnswer, tokenInput } from "../../../support/requests.js";
import { MODEL, readyWorkers, StatorProcess } from "../../../support/stator-process.js";
import { BLOCK_SIZE, CACHE_BLOCKS, checkTwoServers } from "./support/checks.js";
import { FIXTURE, record } from "./support/recorder.js";

const live = inject("live");
let servers;

async function startVllm(index: number) {
  const events = {
    enable_kv_cache_events: true,
    endpoint: `tcp://*:555${index}`,
    replay_endpoint: `tcp://*:556${index}`,
  };
  const settings = {
    "served-model-name": MODEL,
    host: "127.0.0.1",
    port: 8100 + index,
    dtype: "float32",
    "max-model-len": CACHE_BLOCKS * BLOCK_SIZE,
    "max-num-seqs": 8,
    "block-size": BLOCK_SIZE,
    "num-gpu-blocks-override": CACHE_BLOCKS + 1,
    "kv-cache-memory-bytes": 10 ** 8,
    "gpu-memory-utilization": 0.1,
    "kv-events-config": JSON.stringify(events),
    "kv-transfer-config": JSON.stringify({
      kv_connector: "NixlConnector",
      kv_role: "kv_both",
      kv_buffer_device: "cpu",
    }),
  };
  const env = {
    VLLM_NO_USAGE_STATS: "1",
    DO_NOT_TRACK: "1",
    VLLM_HOST_IP: "127.0.0.1",
    GLOO_SOCKET_IFNAME: "lo",
    VLLM_NIXL_SIDE_CHANNEL_PORT: `557${index}`,
    VLLM_CPU_OMP_THREADS_BIND: "nobind",
    OMP_NUM_THREADS: "1",
  };
  const flags = Object.entries(settings).map(([name, value]) => `--${name}=${value}`);
  const args = ["serve", live.directory, "--enforce-eager", ...flags];
  const server = new StatorProcess(args, { command: [live.vllm], env, detached: true });
  await server.waitFor(/Application startup complete/, 500_000);
  const url = `http://127.0.0.1:${settings.port}`;
  const metric = async (name) =>
    Number(new RegExp(`^vllm:${name}.* (\\S+)$`, "m").exec(await (await fetch(`${url}/metrics`)).text())[1]);
  // Its engine has processes of its own.
  const kill = () => process.kill(-server.pid, "SIGKILL") && server.exited;
  return { url, events: `tcp://127.0.0.1:555${index}`, metric, kill };
}

beforeAll(async () => {
  servers = await Promise.all([0, 1].map(startVllm));
});
afterAll(() => Promise.all(servers.map((server) => server.kill())));

describe("two real vLLMs, recorded", () => {
  let recorders;
  beforeAll(async () => {
    recorders = await Promise.all(servers.map(({ url, events }) => record(url, events)));
  });
  afterAll(() => {
    for (const recorder of recorders) recorder.close();
    const lines = recorders.map(
      ({ exchanges }) => `[\n${exchanges.map((each) => JSON.stringify(each)).join(",\n")}\n]`,
    );
    if (live.record) writeFileSync(FIXTURE, `[${lines.join(",")}]\n`.replaceAll(live.directory, MODEL));
  });

  checkTwoServers(() => recorders.map(({ url }, index) => ({ url, events: servers[index].events })));

  test("vLLM's own counts show that the KV crossed between the servers", async () => {
    expect(await servers[0].metric("external_prefix_cache_hits_total")).toBeGreaterThanOrEqual(BLOCK_SIZE);
  });
});

describe("what a recording cannot show", () => {
  const mesh = new LocalMesh();
  const [{ prompt, expected }] = greedy.cases;
  const start = { input: tokenInput(prompt), ignoreEos: true, sampling: { temperature: 0 } };
  let gateway;
  let client;
  let workers;
  beforeAll(async () => {
    gateway = await mesh.gateway();
    client = new GatewayClient([gateway.address]);
    workers = await Promise.all(servers.map(({ url }) => mesh.worker({ engine: "vllm", engineUrl: url })));
  });
  afterAll(() => Promise.all([client.close(), mesh.close()]));

  test("a cancel stops the server's work", async () => {
    const [{ metric }] = servers;
    const before = await metric("generation_tokens_total");
    for await (const _ of client.generate({ ...start, workerId: workers[0].id })) break;
    await new Promise((resolve) => setTimeout(resolve, 2000));
    expect(await metric("num_requests_running")).toBe(0);
    expect((await metric("generation_tokens_total")) - before).toBeLessThan(20);
  });

  test("another client's request shows in the load", async () => {
    const abort = new AbortController();
    const init = { headers: { "content-type": "application/json" }, signal: abort.signal };
    await postJson(
      `${servers[0].url}/v1/completions`,
      { prompt, max_tokens: 400, ignore_eos: true, stream: true },
      init,
    );
    await expect
      .poll(() => workers[0].stats())
      .toSatisfy(({ running, contextTokens }) => running === 1 && contextTokens > 0);
    abort.abort();
    await expect.poll(() => workers[0].stats()).toMatchObject({ running: 0, contextTokens: 0 });
  });

  test("an answer outlives its server, whose worker leaves and returns with an empty cache", async () => {
    expect(workers[0].stats().cachedBlocks).toBeGreaterThan(0);
    const outputs = client.generate({ ...start, maxTokens: 24, workerId: workers[0].id });
    let killed;
    const answer = await readAnswer(outputs, () => (killed ??= servers[0].kill()));
    expect(answer).toMatchObject({ tokens: expected.slice(0, 24), workers: workers.map(({ id }) => id) });
    await expect.poll(() => readyWorkers(gateway)).toHaveLength(1);
    servers[0] = await startVllm(0);
    await expect.poll(() => readyWorkers(gateway)).toHaveLength(2);
    expect(workers[0].stats().cachedBlocks).toBe(0);
    await readAnswer(client.generate({ ...start, maxTokens: 1, workerId: workers[0].id }));
    await expect.poll(() => workers[0].stats().cachedBlocks).toBe(1);
  });
});
