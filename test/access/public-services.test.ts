import { createClient } from "@connectrpc/connect";
import { createConnectTransport, createGrpcTransport, createGrpcWebTransport } from "@connectrpc/connect-node";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { resolveOptions } from "../../src/cli/options/option-spec.js";
import { Code } from "../../src/common/stator-error.js";
import { InstanceState, InstanceStatusSchema, MeshService } from "../../src/gen/stator/v1/mesh_pb.js";
import { ModelService } from "../../src/gen/stator/v1/model_pb.js";
import { Role } from "../../src/gen/stator/v1/register_pb.js";
import { openRouter, ROUTER_COMMAND_OPTIONS } from "../../src/roles/router.js";
import { lacks } from "../support/programs.js";
import { postJson, textInput } from "../support/requests.js";
import { MODEL } from "../support/stator-process.js";
import { accessRig, bearer, complete, get, run } from "./support.js";

const { local, keysFile } = accessRig();
const KEYS = [
  { name: "ann", key: "sk-ann" },
  { name: "ops", key: "sk-ops", operator: true },
  { name: "slow", key: "sk-slow", "rate-limit": 2 },
];
const start = { input: textInput("Hello") };
const as = (key?: string) => ({ headers: bearer(key) });
const outcomeOf = (call) =>
  call.then(
    () => "ok",
    ({ code }) => Code[code],
  );
const grpc = (service, { publicUrl }) => createClient(service, createGrpcTransport({ baseUrl: publicUrl }));
let apiKeysFile: string;
let gateway;
let worker;

beforeAll(async () => {
  worker = await local.worker();
  apiKeysFile = keysFile("keys.json", KEYS);
  gateway = await local.gateway({ apiKeysFile });
});

test.each([
  ["gRPC", createGrpcTransport],
  ["gRPC-Web", createGrpcWebTransport],
  ["Connect", createConnectTransport],
])("over %s, ModelService takes any key and MeshService an operator's", async (name, createTransport) => {
  const transport = createTransport({ baseUrl: gateway.url, httpVersion: name === "gRPC" ? "2" : "1.1" });
  const outcomes = (call, request = {}) =>
    Promise.all([undefined, "sk-ann", "sk-ops"].map((key) => outcomeOf(call(request, as(key)))));
  const models = createClient(ModelService, transport);
  for (const [call, request] of [[models.listModels], [models.tokenize, { start }], [models.detokenize]])
    expect(await outcomes(call, request)).toEqual(["Unauthenticated", "ok", "ok"]);
  const { scaleService, ...readings } = createClient(MeshService, transport);
  for (const call of Object.values(readings))
    expect(await outcomes(call)).toEqual(["Unauthenticated", "PermissionDenied", "ok"]);
  expect(await outcomes(scaleService)).toEqual(["Unauthenticated", "PermissionDenied", "NotFound"]);
});

test("MeshService has what the HTTP routes have", async () => {
  const mesh = grpc(MeshService, gateway);
  const [listed] = (await (await get(gateway, "/v1/mesh", "sk-ops")).json()).instances;
  const { instances, gateways, models } = await mesh.getMesh({}, as("sk-ops"));
  const stats = { usedBlocks: 0 };
  expect(instances).toMatchObject([{ ...listed, stats, role: Role.WORKER, state: InstanceState.READY }]);
  expect(InstanceStatusSchema.fields.map(({ localName }) => localName)).toEqual(
    expect.arrayContaining(Object.keys(listed)),
  );
  expect([gateways.map(({ id }) => id), models]).toEqual([[gateway.service.id], [MODEL]]);

  await (await complete(gateway, "sk-ann")).text();
  const { recent } = await mesh.getActivity({}, as("sk-ops"));
  expect(recent).toMatchObject([{ outcome: "ok", outputTokens: 2, routes: [{ workerId: worker.id }] }]);
  expect(recent).toMatchObject((await (await get(gateway, "/v1/dashboard", "sk-ops")).json()).recent);
  expect((await mesh.getMetrics({}, as("sk-ops"))).text).toContain("# TYPE stator_router_fallbacks_total");
});

test("a standalone router serves MeshService too", async () => {
  const flags = { port: 0, meshPort: 0, apiKeysFile };
  const router = await openRouter(local.mesh, resolveOptions(ROUTER_COMMAND_OPTIONS, flags, {}));
  onTestFinished(() => router.service.drain(0).then(() => router.closed));
  const mesh = grpc(MeshService, router);
  expect((await mesh.getMesh({}, as("sk-ops"))).instances).toMatchObject([{ id: worker.id }]);
  expect(await outcomeOf(mesh.getMesh({}, as("sk-ann")))).toBe("PermissionDenied");
  expect(await outcomeOf(mesh.getActivity({}, as("sk-ops")))).toBe("Unimplemented");
});

test("counting takes from a key's rate, by HTTP and gRPC together", async () => {
  const byHttp = async () => (await postJson(`${gateway.url}/tokenize`, { prompt: "Hi" }, as("sk-slow"))).status;
  const byGrpc = () => outcomeOf(grpc(ModelService, gateway).tokenize({ start }, as("sk-slow")));
  expect([await byHttp(), await byGrpc(), await byHttp(), await byGrpc()]).toEqual([
    200,
    "ok",
    429,
    "ResourceExhausted",
  ]);
});

describe.skipIf(lacks("grpcurl"))("grpcurl, by reflection alone", () => {
  test.each([
    ["ModelService/ListModels", undefined, "an API key is needed"],
    ["ModelService/ListModels", "sk-ann", MODEL],
    ["MeshService/GetMesh", "sk-ann", "PermissionDenied"],
    ["MeshService/GetMesh", "sk-ops", "INSTANCE_STATE_READY"],
  ])("calls %s with the key %s", async (method, key, expected) => {
    const header = key ? ["-H", `authorization: Bearer ${key}`] : [];
    expect(await run("grpcurl", ["-plaintext", ...header, gateway.address, `stator.v1.${method}`])).toContain(expected);
  });
});
