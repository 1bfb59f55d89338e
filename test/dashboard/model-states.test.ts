import { createClient } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";
import { expect, onTestFinished, test } from "vitest";
import { meshLayout, meshSummary } from "../../src/dashboard/browser/mesh-layout.js";
import { MeshService, ModelState } from "../../src/gen/stator/v1/mesh_pb.js";
import { Role } from "../../src/gen/stator/v1/register_pb.js";
import { Controller } from "../../src/planner/controller.js";
import { servePlanner } from "../../src/planner/planner-server.js";
import { LocalMesh, silent } from "../support/local-mesh.js";
import { scriptedChat } from "./scripted-chat.js";

test("each model has its state, over gRPC as on the page, and a worker that drains is not lost", async () => {
  const local = new LocalMesh();
  onTestFinished(() => local.close());
  const ranges = { broken: [1, 1], coming: [1, 1], idle: [0, 1], off: [0, 0], serving: [1, 1] };
  const scaler = {
    count: async (name) => ranges[name][0],
    failureOf: async (name) => (name === "broken" ? "its weights are missing" : undefined),
    scale: async () => {},
  };
  const controller = new Controller(local.mesh.peers("dynamo"), scaler, silent);
  await controller.declare(
    Object.entries(ranges).map(([name, [minReplicas, maxReplicas]]) => {
      return { name, model: name, role: Role.WORKER, minReplicas, maxReplicas, idleTimeoutMs: 0 };
    }),
  );
  const planner = await servePlanner(local.mesh, controller, "dynamo", {});
  const { url, peers, gateway } = await local.gateway();
  const [, hung, leaving] = await Promise.all(["serving", "hung", "leaving"].map((name) => scriptedChat(local, name)));
  [...peers].find(({ id }) => id === hung.service.id).setAside = {
    reason: "hung",
    cause: "it is silent",
    at: Infinity,
  };
  gateway.monitor.statsOf("serving").queued = 3;
  await leaving.service.drain();

  const { models, lost, queued } = await createClient(MeshService, createGrpcTransport({ baseUrl: url })).getActivity(
    {},
  );
  expect(models.map(({ name, state, cause, queued }) => [name, ModelState[state], cause, queued])).toEqual([
    ["broken", "FAILED", "its weights are missing", 0],
    ["coming", "LOADING", "", 0],
    ["hung", "DOWN", "", 0],
    ["idle", "UNLOADED", "", 0],
    ["off", "STOPPED", "", 0],
    ["serving", "READY", "", 3],
  ]);
  expect([lost, queued]).toEqual([[], 3]);
  const [mesh, state] = await Promise.all(
    ["mesh", "dashboard"].map(async (path) => (await fetch(`${url}/v1/${path}`)).json()),
  );
  expect(meshSummary(meshLayout(mesh, state))).toBe(
    "1 gateway · 1 of 6 models ready · 1 of 2 instances ready · 1 set aside",
  );
  await planner.drain(0);
});
