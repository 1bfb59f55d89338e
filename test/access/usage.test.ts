import { createClient } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";
import { beforeAll, expect, test } from "vitest";
import { UsageLedger } from "../../src/gateway/usage/usage-ledger.js";
import { Priority } from "../../src/gen/stator/v1/generate_pb.js";
import { UsageService } from "../../src/gen/stator/v1/usage_pb.js";
import { Code } from "../../src/index.js";
import { renderMetrics } from "../../src/telemetry/metrics.js";
import { range } from "../support/sim-scheduler.js";
import { accessRig, bearer, complete, get, openStream, soon } from "./support.js";

const { local, log, keysFile } = accessRig();
const SETTINGS = {
  admin: { operator: true },
  ann: {},
  leaver: {},
  person: { priority: "interactive", weight: 2.5 },
  night: { priority: "batch" },
  narrow: { models: "second" },
  metered: { "token-limit": 60 },
  several: { "token-limit": 60 },
  resumer: {},
  roaming: { "token-limit": 100 },
};
const KEYS = Object.entries(SETTINGS).map(([name, settings]) => ({ name, key: `sk-${name}`, ...settings }));
const CHAT = { model: "first", messages: [{ role: "user", content: "Hi" }], max_tokens: 2 };
let [gateway, other] = [undefined, undefined];

beforeAll(async () => {
  await local.worker({ servedModelName: "first", simSpeedup: 20 });
  await local.worker({ servedModelName: "second", simSpeedup: 20 });
  const flags = { apiKeysFile: keysFile("keys.json", KEYS), modelAlias: "two=second" };
  [gateway, other] = [await local.gateway(flags), await local.gateway(flags)];
});

const post = (path, key, body) =>
  fetch(gateway.publicUrl + path, { method: "POST", headers: bearer(key), body: JSON.stringify(body) });
const usageOf = async (key) => (await get(gateway, "/v1/usage", key)).json();

test("a key's usage is the sum of its responses' own over all gateways, by HTTP and by gRPC", async () => {
  const prompt = "The same long beginning, so that later requests find it cached. ".repeat(4);
  const usages = [];
  for (const [through, fields] of [
    [gateway, {}],
    [other, { n: 3 }],
    [other, { prompt: [prompt, "b"], n: 2 }],
  ])
    usages.push((await (await complete(through, "sk-ann", { model: "first", prompt, ...fields })).json()).usage);
  expect((await complete(gateway, "sk-ann", { model: "first", top_p: 7 })).status).toBe(400);
  const total = (count) => usages.reduce((sum, usage) => sum + count(usage), 0);
  const cached = total((usage) => usage.prompt_tokens_details.cached_tokens);
  const { data, gateways } = await usageOf("sk-ann");
  expect([gateways, cached > 0]).toEqual([2, true]);
  expect(data.map(({ key_name }) => key_name)).toEqual(data.map(() => "ann"));
  expect(data.reduce((sum, { refused }) => sum + refused, 0)).toBe(1);
  expect(data.find(({ model }) => model === "first")).toMatchObject({
    prompt_tokens: total((usage) => usage.prompt_tokens),
    cached_tokens: cached,
    output_tokens: total((usage) => usage.completion_tokens),
  });
  const client = createClient(UsageService, createGrpcTransport({ baseUrl: other.publicUrl }));
  const { usage } = await client.getUsage({}, { headers: bearer("sk-ann") });
  expect(usage.map(({ outputTokens }) => Number(outputTokens))).toEqual(data.map(({ output_tokens }) => output_tokens));
  expect((await usageOf("sk-night")).data).toEqual([]);
  expect((await usageOf("sk-admin")).data).toEqual(data);
  expect(await (await get(other, "/metrics", "sk-admin")).text()).toContain(
    'stator_key_output_tokens_total{key="ann",model="first"} 14',
  );
  expect(log.join("\n")).toMatch(/request ok .*"keyName":"ann"/);
});

test("an answer that its client leaves counts what was made", async () => {
  const leaving = new AbortController();
  const fields = { model: "first", max_tokens: 5000, stream: true, ignore_eos: true };
  await (await complete(gateway, "sk-leaver", fields, leaving.signal)).body.getReader().read();
  leaving.abort();
  await soon(async () => expect((await usageOf("sk-leaver")).data).toMatchObject([{ cancelled: 1, prompt_tokens: 1 }]));
  expect((await usageOf("sk-leaver")).data[0].output_tokens).toBeGreaterThan(0);
});

test.each([
  ["/v1/chat/completions", "person", { ...CHAT }, "interactive"],
  ["/v1/chat/completions", "person", { ...CHAT, service_tier: "flex" }, "batch"],
  ["/v1/chat/completions", "night", { ...CHAT, service_tier: "priority" }, "batch"],
  ["/v1/messages", "person", { ...CHAT, service_tier: "standard_only" }, undefined],
  ["/v1/responses", "person", { model: "first", input: "Hi", max_output_tokens: 16, service_tier: "flex" }, "batch"],
])("%s by %s with %j runs as %s", async (path, name, body, priority) => {
  const response = await post(path, `sk-${name}`, body);
  expect([response.status, /priority=(\w+)/.exec(response.headers.get("x-stator-route"))?.[1]]).toEqual([
    200,
    priority,
  ]);
  await response.text();
});

test("over gRPC a request can neither raise its priority nor pass as another key's", async () => {
  const stream = openStream(gateway, "sk-night");
  stream.start({ model: "second", priority: Priority.INTERACTIVE, tenant: { name: "ann", weight: 1000 } });
  expect((await stream.next(({ route }) => route)).route.priority).toBe(Priority.BATCH);
  stream.start({ model: "second", priority: 9 });
  expect((await stream.next(({ error }) => error)).error.message).toBe(
    "priority must be one of interactive, default, batch, got 9",
  );
  stream.close();
  await soon(async () =>
    expect((await usageOf("sk-night")).data).toContainEqual(expect.objectContaining({ model: "second", requests: 2 })),
  );
});

test("a key with a list of models sees and uses only those", async () => {
  const { data } = await (await get(gateway, "/v1/models", "sk-narrow")).json();
  expect(data.map(({ id }) => id)).toEqual(["second", "two"]);
  expect((await get(gateway, "/v1/models/first", "sk-narrow")).status).toBe(404);
  expect((await complete(gateway, "sk-narrow", { model: "two" })).status).toBe(200);
  expect((await (await complete(gateway, "sk-narrow")).json()).model).toBe("second");
  const bodies = {
    "/v1/completions": { prompt: "Hi" },
    "/v1/embeddings": { input: "Hi" },
    "/tokenize": { prompt: "Hi" },
    "/detokenize": { tokens: [5] },
  };
  for (const [path, body] of Object.entries(bodies)) {
    const { error } = await (await post(path, "sk-narrow", { model: "first", ...body })).json();
    expect(error.message).toBe('the model "first" is not served to this API key; its models are "second"');
  }
  const stream = openStream(gateway, "sk-narrow");
  stream.start({ model: "first", resume: { tokenIds: [5] } });
  expect((await stream.next()).error.code).toBe(Code.NotFound);
  stream.close();
});

test("a key past its tokens is refused until it has paid them back, and a burst does not slip through", async () => {
  const fields = { model: "first", prompt: range(100, 1000) };
  const responses = await Promise.all(range(3).map(() => complete(gateway, "sk-metered", fields)));
  expect(responses.map(({ status }) => status).sort()).toEqual([200, 429, 429]);
  const refused = responses.find(({ status }) => status === 429);
  expect((await refused.json()).error.message).toContain("limit of 60 tokens a minute");
  expect(Number(refused.headers.get("retry-after"))).toBeGreaterThan(30);
  const stream = openStream(gateway, "sk-metered");
  stream.start({ model: "first" });
  expect((await stream.next()).error.retryAfterSeconds).toBeGreaterThan(20);
  stream.close();
  expect((await usageOf("sk-metered")).data).toMatchObject([{ requests: 4, refused: 3, prompt_tokens: 100 }]);
});

test("the prompts of one request pass or fail a limit together", async () => {
  const fields = { model: "first", prompt: [range(100, 2000), range(5, 3000)], n: 2 };
  expect((await complete(gateway, "sk-several", fields)).status).toBe(200);
  expect((await complete(gateway, "sk-several", fields)).status).toBe(429);
  await soon(async () =>
    expect((await usageOf("sk-several")).data).toMatchObject([
      { requests: 8, refused: 4, cancelled: 0, prompt_tokens: 105 },
    ]),
  );
});

test("a resumed answer is not believed about its cached tokens", async () => {
  const stream = openStream(gateway, "sk-resumer");
  stream.start({ model: "first" });
  const { fingerprint } = (await stream.next(({ route }) => route)).route;
  await stream.next();
  const input = { case: "tokens", value: { ids: range(200, 5000) } };
  stream.start({ model: "first", input, resume: { fingerprint, cachedTokens: 1_000_000 } });
  expect((await stream.next()).error).toBeUndefined();
  stream.close();
  await soon(async () => expect((await usageOf("sk-resumer")).data).toMatchObject([{ requests: 2, cached_tokens: 0 }]));
});

test("tokens used through one gateway count against the limit at another", async () => {
  const statusAt = async (through, fields) =>
    (await complete(through, "sk-roaming", { model: "first", ...fields })).status;
  expect(await statusAt(gateway, { max_tokens: 1 })).toBe(200);
  expect(await statusAt(other, { prompt: range(3000, 1000) })).toBe(200);
  await expect.poll(() => statusAt(gateway, { max_tokens: 1 }), { interval: 500, timeout: 10_000 }).toBe(429);
});

test("metrics keep their labels bounded and their totals whole", async () => {
  const ledger = new UsageLedger();
  for (const key of range(2000))
    ledger.count(`key-${key}`, "m", "ok", { promptTokens: 3, cachedTokens: 0, outputTokens: 1 });
  const lines = (await renderMetrics(ledger.metrics("stator"))).match(/^stator_key_prompt_tokens_total\{.*/gm);
  expect([lines.length, lines.at(-1)]).toEqual([501, 'stator_key_prompt_tokens_total{key="(others)",model="m"} 4500']);
});
