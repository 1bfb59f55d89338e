import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { GatewayClient } from "../../src/index.js";
import { collect, postJson, textInput } from "../support/requests.js";
import { killAll, readyWorkers, StatorProcess, spawnGateway, spawnWorker } from "../support/stator-process.js";
import { startCollector } from "./otlp-collector.js";

const CALLER = "00f067aa0ba902b7";
const SECRET = "zebra".repeat(40);
let collector;
let processes;
let gateway;

beforeAll(async () => {
  collector = await startCollector();
  const traced = ["--otlp-endpoint", collector.url, "--log-level=debug"];
  const router = new StatorProcess(["router", "--port=0", "--mesh-port=0", ...traced]);
  const [, routerAddress] = await router.waitFor(/mesh="(\S+)"/);
  const joined = [...traced, "--join", routerAddress];
  processes = await Promise.all([
    spawnGateway([...joined, "--remote-router", routerAddress]),
    spawnWorker([...joined, "--engine=sim", "--role=prefill"]),
    spawnWorker([...joined, "--engine=sim", "--role=decode"]),
  ]);
  [gateway] = processes;
  await vi.waitUntil(async () => (await readyWorkers(gateway)).length === 2, 30_000);
});
afterAll(async () => {
  await killAll();
  collector.close();
});

/** Each span of a trace as the path to it from the caller's span. One that is not connected has no such path. */
function pathsOf(traceId: string): string[] {
  const spans = collector.spans().filter((span) => span.traceId === traceId);
  const pathOf = (id) => {
    const span = spans.find((each) => each.id === id);
    if (!span) return id === CALLER ? "caller" : "lost";
    return `${pathOf(span.parentId)} > ${span.service.replace("stator-", "")}:${span.name}`;
  };
  return spans.map(({ id }) => pathOf(id)).sort();
}

function complete(traceId: string, body: object, flags = "01") {
  const headers = { traceparent: `00-${traceId}-${CALLER}-${flags}`, "x-request-id": `id-${traceId[0]}` };
  return postJson(`${gateway.url}/v1/completions`, { prompt: SECRET, max_tokens: 4, ...body }, { headers });
}

test("one disaggregated request gives one connected trace, under the caller's span", async () => {
  const traceId = "a".repeat(32);
  expect((await complete("f".repeat(32), { prompt: "Not sampled" }, "00")).status).toBe(200);
  expect((await complete(traceId, {})).status).toBe(200);
  const request = "caller > gateway:request";
  const decoding = `${request} > gateway:dispatch > decode:generate`;
  const sending = `${decoding} > decode:transfer > prefill:send kv`;
  const expected = [
    request,
    `${request} > gateway:tokenize`,
    `${request} > gateway:route`,
    `${request} > gateway:route > router:find best worker`,
    `${request} > gateway:dispatch`,
    decoding,
    `${decoding} > decode:transfer`,
    sending,
    `${sending} > prefill:generate`,
    `${sending} > prefill:generate > prefill:prefill`,
    `${decoding} > decode:prefill`,
    `${decoding} > decode:decode`,
  ];
  await expect.poll(() => pathsOf(traceId)).toEqual(expected.sort());
  expect(new Set(collector.spans().map((span) => span.traceId))).toEqual(new Set([traceId]));
  expect(gateway.output).toMatch(new RegExp(`request ok requestId="id-a" .* traceId="${traceId}"`));
});

test("each request on a Generate stream follows its own traceparent", async () => {
  const client = new GatewayClient([gateway.address]);
  const traceIds = ["b", "c"].map((digit) => digit.repeat(32));
  const start = (traceId) => ({ input: textInput("Hi"), maxTokens: 2, traceparent: `00-${traceId}-${CALLER}-01` });
  await Promise.all(traceIds.map((traceId) => collect(client.generate(start(traceId)))));
  client.close();
  for (const traceId of traceIds) await expect.poll(() => pathsOf(traceId)).toContain("caller > gateway:request");
});

test("a refusal is a failed span, and no span or log line holds a prompt", async () => {
  const traceId = "d".repeat(32);
  const refused = await complete(traceId, { model: SECRET });
  expect(await refused.text()).toContain("zebra");
  await expect.poll(() => collector.spans().find((span) => span.traceId === traceId)?.failure).toBe("invalid");
  for (const record of [Buffer.concat(collector.received).toString(), ...processes.map(({ output }) => output)])
    expect(record).not.toContain("zebra");
});
