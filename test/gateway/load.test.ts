import { request as httpRequest } from "node:http";
import { connect as connectTcp } from "node:net";
import { text as readText } from "node:stream/consumers";
import { afterEach, beforeEach, expect, onTestFinished, test } from "vitest";
import { Code, GatewayClient, ModelInput } from "../../src/index.js";
import { LocalMesh } from "../support/local-mesh.js";
import { collect, events, postJson, textInput } from "../support/requests.js";
import { range } from "../support/sim-scheduler.js";
import { meshOf } from "../support/stator-process.js";
import { expectNothingLeft } from "./leftovers.js";

let local: LocalMesh;
beforeEach(() => {
  local = new LocalMesh();
});
afterEach(() => local.close());

const workerStats = async (gateway) => (await meshOf(gateway)).instances[0].stats;

test.each([
  ["decoding", { prompt: [5] }, ({ running, cachedBlocks }) => running === 1 && cachedBlocks > 0],
  ["in prefill", { prompt: range(8000) }, ({ running, prefillTokens }) => running === 1 && prefillTokens > 0],
])("a client that leaves while its request is %s leaves nothing behind", async (_, body, isInPhase) => {
  await local.worker({ prefillChunk: 2 });
  const gateway = await local.gateway();
  for (const stream of [true, false]) {
    const leave = new AbortController();
    const response = postJson(`${gateway.url}/v1/completions`, { ...body, stream }, { signal: leave.signal }).then(
      (response) => response.text(),
    );
    await expect.poll(async () => isInPhase(await workerStats(gateway))).toBe(true);
    leave.abort();
    await expect(response).rejects.toThrow("aborted");
    await expectNothingLeft(gateway);
  }
});

test("overload through two gateways gets 429 with Retry-After, and the mesh recovers once the queued clients leave", async () => {
  for (const _ of [1, 2]) await local.worker({ maxBatchSize: 1, maxQueue: 2 });
  const gateways = [await local.gateway({ queueRequests: 0 }), await local.gateway({ queueRequests: 0 })];
  const leave = new AbortController();
  const send = (index, body) =>
    postJson(`${gateways[index % 2].url}/v1/completions`, { prompt: "Hi", ...body }, { signal: leave.signal });
  const refused = [];
  for (const index of range(30))
    send(index, {}).then(
      (response) => refused.push(response),
      () => {},
    );
  // Each worker holds one running and at most two queued, and none of those has ended.
  await expect.poll(() => refused.length).toBeGreaterThanOrEqual(24);
  expect(new Set(refused.map(({ status, headers }) => `${status} ${headers.get("retry-after")}`))).toEqual(
    new Set(["429 1"]),
  );
  leave.abort();
  await expectNothingLeft(gateways[0]);
  for (const { url } of gateways)
    expect((await postJson(`${url}/v1/completions`, { prompt: "Hi", max_tokens: 2 })).status).toBe(200);
});

test("a full gateway says RESOURCE_EXHAUSTED, with its limit", async () => {
  await local.worker();
  const gateway = await local.gateway({ maxRequests: 1 });
  await postJson(`${gateway.url}/v1/completions`, { prompt: "Hi", stream: true });
  const client = new GatewayClient(gateway.address);
  onTestFinished(() => client.close());
  await expect(collect(client.generate({ input: textInput("Hi") }))).rejects.toMatchObject({
    code: Code.ResourceExhausted,
    message: expect.stringContaining("limit of 1 requests"),
  });
});

test("a reader that stalls holds up no other request, and loses nothing", async () => {
  const piece = "x".repeat(10_000);
  let floodEnded = false;
  await local.custom(
    async function* ({ input }) {
      for (let count = 0; count < (input.value === "flood" ? 900 : 1); count++) yield { text: piece };
      floodEnded ||= input.value === "flood";
    },
    { input: ModelInput.TEXT },
  );
  const gateway = await local.gateway();
  const stalled = await new Promise((resolve) => {
    httpRequest(`${gateway.url}/v1/completions`, { method: "POST" }, resolve).end(
      JSON.stringify({ prompt: "flood", stream: true }),
    );
  });
  await expect.poll(() => floodEnded).toBe(true);
  const other = await (await postJson(`${gateway.url}/v1/completions`, { prompt: "drip" })).json();
  expect(other.choices[0].text).toBe(piece);
  expect(gateway.service.requests.size).toBeGreaterThan(0);
  const chunks = await collect(events(new Response(await readText(stalled))));
  expect(chunks.reduce((sum, { choices }) => sum + choices[0].text.length, 0)).toBe(900 * piece.length);
});

test("pipelined requests end with their connection", async () => {
  const worker = await local.worker();
  const gateway = await local.gateway();
  const body = JSON.stringify({ prompt: "Hi", stream: true });
  const socket = connectTcp(Number(gateway.address.split(":")[1]), "127.0.0.1");
  socket.write(`POST /v1/completions HTTP/1.1\r\nHost: x\r\nContent-Length: ${body.length}\r\n\r\n${body}`.repeat(3));
  await expect.poll(() => worker.requests.size).toBe(3);
  socket.destroy();
  await expectNothingLeft(gateway);
});
