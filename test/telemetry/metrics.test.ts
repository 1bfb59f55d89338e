import { once } from "node:events";
import { connect } from "node:net";
import { Histogram, Registry } from "prom-client";
import { afterEach, beforeEach, expect, onTestFinished, test } from "vitest";
import { Code, GatewayClient, StatorError } from "../../src/index.js";
import { MetricsServer } from "../../src/mesh/metrics-server.js";
import { Distribution, LATENCY_BOUNDS } from "../../src/telemetry/distribution.js";
import { renderMetrics } from "../../src/telemetry/metrics.js";
import { LocalMesh, silent } from "../support/local-mesh.js";
import { postJson, tokenInput } from "../support/requests.js";
import { reciting } from "../support/scripted-model.js";

let local: LocalMesh;
beforeEach(() => {
  local = new LocalMesh();
});
afterEach(() => local.close());

async function scrape(address: string): Promise<Record<string, number>> {
  const lines = (await (await fetch(`http://${address}/metrics`)).text()).split("\n");
  const samples = lines.filter((line) => /^\w/.test(line)).map((line) => /^(.*) (\S+)$/.exec(line));
  return Object.fromEntries(samples.map(([, series, value]) => [series, Number(value)]));
}

test("a distribution is written as prom-client writes its own histogram", async () => {
  const registry = new Registry();
  const own = new Histogram({ name: "wait_seconds", help: "Wait.", buckets: LATENCY_BOUNDS, registers: [registry] });
  const ours = new Distribution();
  for (const value of [0, 0.25, 0.25, 0.375, 180, 1000]) for (const each of [own, ours]) each.observe(value);
  const text = await renderMetrics([{ name: "wait_seconds", help: "Wait.", read: () => [[{}, ours]] }]);
  expect(text).toBe(await registry.metrics());
});

test("a gateway and a worker count what the client was told", async () => {
  const name = 'a "quoted"\nname';
  const worker = await local.worker({ servedModelName: name, metricsPort: 0 });
  const gateway = await local.gateway();
  const body = { prompt: "word ".repeat(40), max_tokens: 5 };
  const usages = [];
  for (const _ of [1, 2]) usages.push((await (await postJson(`${gateway.url}/v1/completions`, body)).json()).usage);
  const model = `model=${JSON.stringify(name)}`;
  for (const [prefix, address] of [
    ["stator", gateway.address],
    ["stator_worker", worker.metricsAddress],
  ]) {
    expect(await scrape(address)).toMatchObject({
      [`${prefix}_requests_total{${model},outcome="ok"}`]: 2,
      [`${prefix}_prompt_tokens_total{${model}}`]: 2 * usages[0].prompt_tokens,
      [`${prefix}_cached_tokens_total{${model}}`]: usages[1].prompt_tokens_details.cached_tokens,
      [`${prefix}_output_tokens_total{${model}}`]: 10,
      [`${prefix}_time_to_first_token_seconds_count{${model}}`]: 2,
      [`${prefix}_inter_token_latency_seconds_count{${model}}`]: 8,
    });
  }
  expect(usages[1].prompt_tokens_details.cached_tokens).toBe(32);
  expect((await fetch(`http://${worker.metricsAddress}/health`)).status).toBe(200);
});

test("a client cannot add a series, and failovers are counted", async () => {
  const error = new StatorError(Code.Unavailable, "handing over");
  for (const _ of [1, 2]) await local.custom(reciting(() => [100, 101, 102], { failAfter: 2, error }));
  const gateway = await local.gateway();
  const before = await scrape(gateway.address);
  for (const model of ["x", "y", "custom"]) await postJson(`${gateway.url}/v1/completions`, { model, prompt: "Hi" });
  const after = await scrape(gateway.address);
  // A key's usage of a served model, or of none, has series from its first request.
  const added = Object.keys(after).filter((name) => !(name in before));
  expect(new Set(added.map((name) => name.replace(/^stator_key_\w+/, "")))).toEqual(
    new Set(['{key="",model=""}', '{key="",model="custom"}']),
  );
  expect(after).toMatchObject({
    'stator_requests_total{model="",outcome="invalid"}': 2,
    'stator_failovers_total{model="custom"}': 1,
  });
});

test("the tokens of a resumed answer are not counted as its prompt, so that the counter never falls", async () => {
  const firstOutput = new AbortController();
  await local.custom(async function* () {
    yield { tokenIds: [100] };
    if (!firstOutput.signal.aborted) await once(firstOutput.signal, "abort");
  });
  const { address } = await local.gateway();
  const client = new GatewayClient(address);
  onTestFinished(() => client.close());
  const counts = [];
  for await (const _ of client.generate({ input: tokenInput([7, 8, 9]), resume: { tokenIds: [100, 101] } })) {
    counts.push((await scrape(address))['stator_prompt_tokens_total{model="custom"}']);
    firstOutput.abort();
  }
  expect(counts).toEqual([3, 3]);
});

test("idle connections to a metrics port do not keep a probe out", async () => {
  const server = new MetricsServer(
    async () => "",
    () => true,
    silent,
  );
  const port = await server.listen("127.0.0.1", 0);
  onTestFinished(() => server.close());
  const idle = Array.from({ length: 70 }, () => connect(port, "127.0.0.1").on("error", () => {}));
  await Promise.all(idle.map((socket) => once(socket.resume(), "connect")));
  expect((await fetch(`http://127.0.0.1:${port}/live`)).status).toBe(200);
  await expect.poll(() => idle.filter(({ closed }) => !closed).length).toBeLessThanOrEqual(64);
});
