import { createHash } from "node:crypto";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { request } from "node:http";
import { createClient } from "@connectrpc/connect";
import { createConnectTransport, createGrpcTransport, createGrpcWebTransport } from "@connectrpc/connect-node";
import OpenAI from "openai";
import { beforeAll, expect, onTestFinished, test, vi } from "vitest";
import { resolveOptions } from "../../src/cli/options/option-spec.js";
import { Health } from "../../src/gen/health/v1/health_pb.js";
import { RouterService } from "../../src/gen/stator/v1/router_pb.js";
import { Code, GenerateService } from "../../src/index.js";
import { openPublicPort } from "../../src/roles/public-port.js";
import { openRouter, ROUTER_COMMAND_OPTIONS } from "../../src/roles/router.js";
import { MODEL } from "../support/stator-process.js";
import { accessRig, bearer, complete, get, openStream, soon, statusOf } from "./support.js";

const { local, log, keysFile } = accessRig();
const ANN = { name: "ann", key: "sk-ann" };
const OPS = { name: "ops", sha256: createHash("sha256").update("sk-ops").digest("hex"), operator: true };
let gateway: Awaited<ReturnType<typeof local.gateway>>;

beforeAll(async () => {
  await local.worker();
  const apiKeysFile = keysFile("keys.json", [ANN, OPS]);
  gateway = await local.gateway({ apiKey: "sk-one,sk-two", apiKeysFile, corsOrigin: "*" });
});

test("refusals are counted from 0", async () => {
  const { rejections } = gateway.service.requests;
  expect(rejections).toMatchObject({ unauthenticated: 0, rate_limit: 0 });
  await complete(gateway, "sk-wrong");
  await get(gateway, "/health");
  expect(rejections).toMatchObject({ unauthenticated: 1, rate_limit: 0 });
});

test.each([
  // No key, a wrong one, a tenant's, an operator's from the file, and one from the flag.
  ["/live", [200, 200, 200, 200, 200]],
  ["/health", [200, 200, 200, 200, 200]],
  ["/v1/models", [401, 401, 200, 200, 200]],
  [`/v1/models/${MODEL}`, [401, 401, 200, 200, 200]],
  ["/v1/mesh", [401, 401, 403, 200, 200]],
  ["//v1//mesh/?x=/health", [401, 401, 403, 200, 200]],
  ["/metrics", [401, 401, 403, 200, 200]],
  ["/v1/chat/completions", [401, 401, 405, 405, 405]],
  ["/nothing", [401, 401, 404, 404, 404]],
])("GET %s", async (path, statuses) => {
  const keys = [undefined, OPS.sha256, "sk-ann", "sk-ops", "sk-two"];
  expect(await Promise.all(keys.map((key) => statusOf(gateway, path, key)))).toEqual(statuses);
});

test.each([
  [{ "x-api-key": "sk-ops" }, 200],
  [{ "x-api-key": "sk-ann" }, 403],
  [{ "x-api-key": "sk-ops", authorization: "Bearer sk-dummy" }, 200],
  [{ "x-api-key": "sk-dummy", authorization: "Bearer sk-ops" }, 200],
  [{ "x-api-key": "sk-ops", authorization: "Bearer sk-ann" }, 403],
  [{ "x-api-key": "sk-dummy", authorization: "Bearer sk-dummy" }, 401, /not valid/],
  [{ "x-api-key": "sk-dummy" }, 401, /not valid/],
  [{ "x-api-key": "" }, 401, /Authorization: Bearer KEY, or as x-api-key: KEY/],
])("a key may come as x-api-key: %j gets %i", async (headers, status, message = /./) => {
  const response = await fetch(`${gateway.url}/v1/mesh`, { headers });
  expect([response.status, await response.text()]).toEqual([status, expect.stringMatching(message)]);
});

test("health names models only to an operator, and a preflight needs no key", async () => {
  for (const key of [undefined, "sk-ann"])
    expect(await (await get(gateway, "/health", key)).json()).toEqual({ status: "ready" });
  expect(await (await get(gateway, "/health", "sk-ops")).json()).toMatchObject({ models: [MODEL] });
  const headers = { origin: "http://app.test", "access-control-request-method": "POST" };
  expect((await fetch(`${gateway.url}/v1/completions`, { method: "OPTIONS", headers })).status).toBe(204);
});

test("the OpenAI SDK is let in, and knows a refusal", async () => {
  const ask = (apiKey) =>
    new OpenAI({ baseURL: `${gateway.url}/v1`, apiKey }).completions.create({
      model: MODEL,
      prompt: "Hi",
      max_tokens: 2,
    });
  expect((await ask("sk-one")).usage.completion_tokens).toBe(2);
  const error = await ask("sk-wrong").catch((cause) => cause);
  expect(error).toBeInstanceOf(OpenAI.AuthenticationError);
  expect(error).toMatchObject({ code: "invalid_api_key", message: "401 the API key is not valid" });
});

test.each([
  ["gRPC", createGrpcTransport, "2"],
  ["gRPC-Web", createGrpcWebTransport, "1.1"],
  ["gRPC-Web", createGrpcWebTransport, "2"],
  ["Connect", createConnectTransport, "1.1"],
  ["Connect", createConnectTransport, "2"],
])("%s needs a key, except for health (%#)", async (_, createTransport, httpVersion) => {
  const transport = createTransport({ baseUrl: gateway.url, httpVersion });
  const ask = async (key?, headers = bearer(key)) => {
    const start = { input: { case: "text", value: "Hello" }, maxTokens: 2 };
    const outputs = createClient(GenerateService, transport).generateOne({ start }, { headers });
    for await (const { output } of outputs) if (output.finish) return output.finish.usage.completionTokens;
  };
  expect(await ask("sk-ann")).toBe(2);
  expect(await ask(undefined, { "x-api-key": "sk-ann" })).toBe(2);
  await expect(ask()).rejects.toMatchObject({
    code: Code.Unauthenticated,
    rawMessage: expect.stringMatching(/Bearer/),
  });
  await expect(ask("sk-an")).rejects.toMatchObject({ code: Code.Unauthenticated });
  expect((await createClient(Health, transport).check({})).status).toBe(1);
});

test.each(["/v1/completions", "/stator.v1.GenerateService/GenerateOne"])("%s refuses before the body", async (path) => {
  const call = request(gateway.url + path, { method: "POST", headers: { "content-length": 1000 } });
  call.flushHeaders();
  const [response] = await once(call, "response");
  expect([response.statusCode, response.headers["www-authenticate"]]).toEqual([401, "Bearer"]);
  call.destroy();
});

test("a router's routes and RPCs need an operator's key, as they tell what any tenant has cached", async () => {
  const keys = { apiKey: "sk-one", apiKeysFile: keysFile("router.json", [ANN]) };
  const values = resolveOptions(ROUTER_COMMAND_OPTIONS, { port: 0, meshPort: 0, ...keys }, {});
  const router = await openRouter(local.mesh, values);
  const post = (key?) =>
    fetch(`${router.publicUrl}/v1/update_booking`, { method: "POST", headers: bearer(key), body: "{}" });
  expect([(await post()).status, (await post("sk-one")).status]).toEqual([401, 200]);
  const client = createClient(RouterService, createConnectTransport({ baseUrl: router.publicUrl, httpVersion: "1.1" }));
  await expect(client.updateBooking({})).rejects.toMatchObject({
    code: Code.Unauthenticated,
    rawMessage: expect.stringMatching(/Bearer/),
  });
  await client.updateBooking({}, { headers: bearer("sk-one") });
  const asAnn = { method: "POST", headers: bearer("sk-ann"), body: '{"token_count": 1, "dry_run": true}' };
  expect((await fetch(`${router.publicUrl}/v1/find_best_worker`, asAnn)).status).toBe(403);
  await expect(client.findBestWorker({ tokenCount: 1 }, asAnn)).rejects.toMatchObject({ code: Code.PermissionDenied });
  await router.service.drain(0);
});

test("a key that loses the operator mark loses its stream of mesh state", async () => {
  const apiKeysFile = keysFile("demoted.json", [OPS]);
  const feed = { method: "GET", access: "operator", serve: (_, response) => void response.write("state") };
  const edges = { bindings: [], routes: { "/feed": feed } };
  const port = await openPublicPort(gateway, { host: "127.0.0.1", port: 0, apiKeysFile }, edges, local.mesh.logger);
  const response = await get(port, "/feed", "sk-ops");
  keysFile("demoted.json", [{ ...OPS, operator: false }]);
  await expect(response.text()).rejects.toThrow("terminated");
  expect(await statusOf(port, "/feed", "sk-ops")).toBe(403);
});

test("a bad file changes nothing; a good one adds keys, and ends a revoked key's streams and no others", async () => {
  const long = { maxTokens: 8000, ignoreEos: true };
  const [idle, busy, other] = ["sk-ann", "sk-ann", "sk-ops"].map((key) => openStream(gateway, key));
  for (const stream of [idle, other]) stream.start();
  busy.start(long);
  await Promise.all([idle.next(), other.next(), busy.next(() => true)]);
  const events = await complete(gateway, "sk-ann", { max_tokens: 8000, ignore_eos: true, stream: true });

  writeFileSync(keysFile("keys.json", []), "keys: [sk-secret");
  await soon(() => expect(log.join("\n")).toMatch(/warn keeping the last good .*not valid YAML/));
  expect(await statusOf(gateway, "/v1/models", "sk-ann")).toBe(200);

  keysFile("keys.json", [OPS, { name: "bob", key: "sk-bob" }]);
  const revoked = { code: Code.Unauthenticated, rawMessage: "the API key was revoked" };
  await Promise.all([idle, busy].map((stream) => expect(stream.next()).rejects.toMatchObject(revoked)));
  expect(await events.text()).toMatch(/the API key was revoked.*\n\n$/);
  const statuses = await Promise.all(["sk-ann", "sk-bob", "sk-one"].map((key) => statusOf(gateway, "/v1/models", key)));
  expect(statuses).toEqual([401, 200, 200]);
  other.start();
  expect((await other.next()).finish).toBeDefined();
  other.close();
  await soon(() => expect(gateway.service.requests.size).toBe(0));
  expect(log.join("\n")).not.toContain("sk-");
});

test("a key from a variable is its value, and a reload that names an unset one changes nothing", async () => {
  vi.stubEnv("ANN_KEY", "sk-ann");
  onTestFinished(() => void vi.unstubAllEnvs());
  const [set, unset] = [`\${ANN_KEY}`, `\${BOB_KEY}`];
  const own = await local.gateway({ apiKeysFile: keysFile("variables.json", [{ name: "ann", key: set }]) });
  keysFile("variables.json", [{ name: "bob", key: unset }]);
  await soon(() => expect(log.join("\n")).toMatch(/warn keeping the last good .*:1: the variable BOB_KEY is not set/));
  expect(await Promise.all(["sk-ann", set, unset].map((key) => statusOf(own, "/v1/models", key)))).toEqual([
    200, 401, 401,
  ]);
});

test("a file without keys lets nobody in", async () => {
  expect(await statusOf(await local.gateway({ apiKeysFile: keysFile("none.json", []) }), "/v1/models")).toBe(401);
});

test("deleting the last key of a YAML file revokes it, and its answer is no failure of the gateway", async () => {
  const apiKeysFile = keysFile("last.yaml", [ANN]);
  const own = await local.gateway({ apiKeysFile });
  const events = await complete(own, "sk-ann", { max_tokens: 8000, ignore_eos: true, stream: true });
  writeFileSync(apiKeysFile, "version: 1\nkeys:\n#  - { name: ann, key: sk-ann }\n");
  await expect.poll(() => statusOf(own, "/v1/models", "sk-ann")).toBe(401);
  await events.text();
  await soon(() => expect(own.gateway.monitor.recent).toHaveLength(1));
  expect(own.gateway.monitor.recent[0].outcome).toBe("cancelled");
});

test.each([
  { tlsCert: "package.json", tlsKey: "-----BEGIN PRIVATE KEY-----\nSECRET\n-----END PRIVATE KEY-----" },
  { apiKeysFile: '{"version": 1, "keys": [{"name": "a", "key": "SECRET"}]}' },
])("a file's text in place of its path is not shown (%#)", async (flags) => {
  const { message } = await local.gateway(flags).catch((error) => error);
  expect(message).toMatch(/^cannot read/);
  expect(message).not.toContain("SECRET");
});

test.each([
  [{ apiKey: "sk-a,,sk-b" }, /^--api-key must be keys of 1 to 1024 ASCII characters without spaces or commas$/],
  [{ rateLimit: 5 }, "--rate-limit is for each API key"],
  [{ tlsCert: "a.crt" }, "give both --tls-cert and --tls-key"],
  [{ apiKeysFile: "no-such-keys.yaml" }, "cannot read no-such-keys.yaml"],
  [{ apiKeysFile: keysFile("names.json", [ANN, { ...OPS, name: "ann" }]) }, 'two API keys are named "ann"'],
  [{ apiKey: "sk-ann", apiKeysFile: keysFile("twins.json", [ANN]) }, '"--api-key 1" and "ann" are the same API key'],
])("bad options %# stop the gateway", async (flags, message) => {
  await expect(local.gateway(flags)).rejects.toThrow(message);
});
