import { once } from "node:events";
import { createServer } from "node:http";
import { expect, onTestFinished, test, vi } from "vitest";
import { parseMeshFile } from "../../src/up/mesh-file/parse-mesh-file.js";
import { planMesh } from "../../src/up/plan.js";
import { RunningMesh } from "../../src/up/running-mesh.js";
import { silent } from "../support/local-mesh.js";

const declare = (services) => parseMeshFile(JSON.stringify({ services }), "m.yaml");
const chat = {
  role: "worker",
  engine: "vllm",
  engineUrl: "http://127.0.0.1:1",
  servedModelName: "chat",
  minReplicas: 0,
};

/** Its processes are ready at once, and never end. */
async function run(services) {
  const [declaration, inputs] = [declare(services), { given: {}, environment: {}, cores: 4 }];
  const start = () => ({ started: Promise.resolve(), ended: new Promise(() => {}), stop: async () => {} });
  const parts = { inputs, peers: [], logger: silent, start, adopt: async () => {} };
  const mesh = new RunningMesh(declaration, planMesh(declaration, inputs), parts);
  await mesh.start();
  return mesh;
}

test("loads a model while an edit waits for the hub, and keeps it loaded after the edit", async () => {
  let answer;
  const answered = new Promise((resolve) => (answer = resolve));
  const hub = createServer((_, response) => void answered.then(() => response.writeHead(404).end()));
  await once(hub.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void hub.close());
  onTestFinished(() => void vi.unstubAllEnvs());
  vi.stubEnv("HF_ENDPOINT", `http://127.0.0.1:${hub.address().port}`);
  vi.stubEnv("HF_HUB_OFFLINE", "0");
  vi.stubEnv("HF_TOKEN", "made-up");
  const mesh = await run({ chat });
  const reloaded = mesh.reload(declare({ chat, more: { role: "worker", model: "made-up/slow", minReplicas: 0 } }));
  await once(hub, "request");
  await mesh.scale("chat", 1);
  answer();
  await reloaded;
  expect(mesh.controller.statuses).toMatchObject([
    { name: "gateway" },
    { name: "chat", replicas: 1 },
    { name: "more", replicas: 0 },
  ]);
});

test("scales a gateway that the file does not name", async () => {
  const mesh = await run({ chat });
  await mesh.scale("gateway", 2);
  await mesh.reload(declare({ chat: { ...chat, idleTimeout: 5 } }));
  expect(await mesh.count("gateway")).toBe(2);
});
