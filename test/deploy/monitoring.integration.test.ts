import { readFileSync } from "node:fs";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { parse } from "yaml";
import { until } from "../chaos/until.js";
import { ConsulAgent } from "../support/consul.js";
import { lacks } from "../support/programs.js";
import { killAll, StatorProcess, spawnGateway, spawnWorker, VISION_MODEL } from "../support/stator-process.js";
import { writeTinyChatModel } from "../support/tiny-chat-model.js";
import { startPrometheus } from "./prometheus.js";
import { complete, deployFile, run } from "./support.js";

const read = (name) => parse(readFileSync(deployFile(`monitoring/${name}`), "utf8"));
const dashboard = read("grafana/dashboard.json");
const alerts = read("alerts.yml").groups.flatMap(({ rules }) => rules);

describe.skipIf(lacks("promtool"))("promtool", () => {
  // Debian's promtool is built without Consul discovery, so prometheus.yml is left to the Prometheus below.
  test("accepts the rules", async () => {
    const output = await run("promtool", ["check", "rules", deployFile("monitoring/alerts.yml")]);
    expect(output).toContain(`${alerts.length} rules found`);
  });

  test("passes the rules' unit tests, in which every alert fires", async () => {
    expect(await run("promtool", ["test", "rules", deployFile("monitoring/alerts.test.yml")])).toContain("SUCCESS");
    const cases = read("alerts.test.yml").tests.flatMap((one) => one.alert_rule_test);
    const fired = cases.filter((one) => one.exp_alerts).map((one) => one.alertname);
    expect(new Set(fired)).toEqual(new Set(alerts.map(({ alert }) => alert)));
  });
});

describe.skipIf(["consul", "prometheus", "promtool"].some(lacks))("a mesh that Prometheus finds by Consul", () => {
  let directory;
  let consul: ConsulAgent;
  let prometheus: Awaited<ReturnType<typeof startPrometheus>>;
  let relayed;
  let sent = 0;
  const records = async () => Object.values<{ ID; Meta }>(await consul.api("agent/services"));
  const targets = async () => (await prometheus.api("targets")).activeTargets;
  const total = async (series) => (await prometheus.values(`sum(${series})`))[0];

  beforeAll(async () => {
    directory = await mkdtemp(join(tmpdir(), "stator-monitoring-"));
    consul = await (await ConsulAgent.onLoopback()).start();
    await consul.api("agent/service/register", { Name: "stranger", Address: "127.0.0.1", Port: 1 });
    const inConsul = ["--consul", consul.url, "--metrics-port=0"];
    const sim = ["--engine=sim", "--sim-speedup=4", "--model", await writeTinyChatModel(join(directory, "tiny"))];
    new StatorProcess(["router", "--port=0", "--mesh-port=0", ...inConsul]);
    const media = ["--model", VISION_MODEL, "--namespace=media", ...inConsul];
    new StatorProcess(["processor", ...media]);
    new StatorProcess(["encoder", "--precision=f32", "--threads=1", ...media]);
    const [leaving, gateway] = await Promise.all([
      spawnGateway(["--consul", consul.url]),
      spawnGateway(inConsul),
      spawnWorker([...sim, "--role=prefill", ...inConsul]),
      spawnWorker([...sim, "--role=decode", ...inConsul]),
    ]);
    // A worker that moves to another gateway leaves a second record behind.
    const gateways = `${leaving.meshAddress},${gateway.meshAddress}`;
    relayed = await spawnWorker([...sim, "--role=decode", "--metrics-port=0", "--join", gateways]);
    await until("the first relay", async () => (await records()).some(({ ID }) => ID.startsWith(relayed.id)));
    await leaving.kill();
    await until("every record", async () => (await records()).length === 10);

    prometheus = await startPrometheus(directory, new URL(consul.url).host);
    // A rate needs a sample from before the traffic.
    await until("the first scrapes", async () => (await total("up")) >= 7, 200);
    for (; sent < 12; sent += 4) {
      const prompts = [0, 1, 2, 3].map((n) => `${"A shared start. ".repeat(8)}${`Question ${sent + n}. `.repeat(8)}`);
      await Promise.all(prompts.map((prompt) => complete(gateway.url, prompt, 16)));
    }
  });

  afterAll(async () => {
    await Promise.all([killAll(), prometheus?.stop(), consul?.kill()]);
    await rm(directory, { recursive: true, force: true });
  });

  test("scrapes each instance once, and nothing that has no metrics port", async () => {
    expect((await records()).filter(({ ID }) => ID.startsWith(`${relayed.id}-via-`))).toHaveLength(2);
    const found = (await targets()).map(({ labels, health }) => `${labels.mesh}.${labels.component} ${health}`);
    expect(found.sort()).toEqual([
      "dynamo.backend up",
      "dynamo.backend up",
      "dynamo.gateway up",
      "dynamo.prefill up",
      "dynamo.router up",
      "media.encoder up",
      "media.processor up",
    ]);
  });

  test("counts each request and token once", async () => {
    await expect.poll(() => total('stator_requests_total{model="tiny", outcome="ok"}')).toBe(sent);
    await expect.poll(() => total('stator_worker_output_tokens_total{component="backend"}')).toBe(sent * 16);
    await expect.poll(() => total("stator_worker_kv_sent_blocks_total")).toBeGreaterThan(0);
  });

  test("promtool accepts every role's metrics", async () => {
    for (const { scrapeUrl } of await targets()) {
      const input = await (await fetch(scrapeUrl)).text();
      expect(input).toContain("stator_instance_ready");
      await run("promtool", ["check", "metrics"], { input });
    }
  });

  test.each([".*", "tiny"])("every query of the dashboard gives numbers for the model %s", async (model) => {
    const queries = dashboard.panels.flatMap(({ targets = [] }) => targets.map(({ expr }) => expr));
    expect(queries.length).toBeGreaterThan(30);
    for (const query of queries) {
      const filled = query.replaceAll("$mesh", "dynamo").replaceAll("$model", model);
      const numbers = () => prometheus.values(filled.replaceAll("$__rate_interval", "5m"));
      await expect.poll(numbers, { message: query }).toSatisfy((all) => all.length > 0 && all.every(Number.isFinite));
    }
  });

  test("the dashboard's variables offer the meshes and the models", async () => {
    const offered = {};
    for (const { name, query } of dashboard.templating.list.filter(({ type }) => type === "query")) {
      const [, series, label] = /^label_values\((.*), (\w+)\)$/.exec(query.replace("$mesh", "dynamo"));
      offered[name] = await prometheus.api(`label/${label}/values`, { "match[]": series });
    }
    expect(offered).toEqual({ mesh: ["dynamo", "media"], model: ["tiny"] });
  });

  test("every series that an alert selects exists, and every rule evaluates", async () => {
    for (const { alert, expr } of alerts) {
      const selectors = expr.match(/\b(stator_\w+|up)\b(\{[^}]*\})?/g);
      for (const selector of selectors)
        expect(await total(selector), `${alert}: ${selector}`).toBeGreaterThanOrEqual(0);
    }
    const loaded = (await prometheus.api("rules")).groups.flatMap(({ rules }) => rules);
    expect(loaded.map(({ health }) => health)).toEqual(alerts.map(() => "ok"));
  });

  test("a killed worker raises one alert", async () => {
    await relayed.kill();
    await expect.poll(() => total('ALERTS{alertname="StatorInstanceDown", component="backend"}')).toBe(1);
  });
});
