import fc from "fast-check";
import { afterAll, beforeAll, expect, test } from "vitest";
import { modelFileBinding } from "../../src/worker/model-files.js";
import { LocalMesh } from "../support/local-mesh.js";
import { counting } from "../support/memory-mesh.js";
import { filesOf } from "../support/tokenizers.js";
import { CHAT_BODIES, STARTS } from "./good-requests.js";
import { damaged, mutated } from "./mutations.js";

/** STATOR_FUZZ_RUNS makes a longer search. */
const runs = { numRuns: Number(process.env.STATOR_FUZZ_RUNS ?? 100), endOnFailure: true };
const local = new LocalMesh();
let gateway;

beforeAll(async () => {
  const files = await filesOf("byte-level");
  const card = { name: "tiny", tokenizer: { source: { case: "workerDigest", value: "digest" } } };
  await local.custom(counting(), card, { services: [modelFileBinding(() => files)] });
  gateway = await local.gateway({ modelAlias: "t*y=tiny" });
});
afterAll(() => local.close());

const TEXT = { model: "toy", prompt: "Hi 😀", add_special_tokens: false, return_token_strs: true };

test.for([
  ["/tokenize", [TEXT, ...CHAT_BODIES]],
  ["/detokenize", [{ model: "toy", tokens: [1, 42, 171, 246, 303] }]],
  ["/stator.v1.ModelService/Tokenize", STARTS.map((start) => ({ start, withTokenStrings: true }))],
  ["/stator.v1.ModelService/Detokenize", [{ model: "toy", tokenIds: [1, 42, 171, 246, 303] }]],
])("%s answers or refuses any JSON and any bytes", { timeout: 600 * runs.numRuns }, async ([path, bodies]) => {
  const statuses = new Set();
  async function send(body) {
    const headers = { "content-type": "application/json" };
    const response = await fetch(gateway.url + path, { method: "POST", headers, body });
    // Connect gives UNIMPLEMENTED as 501, and a `timeout_ms` that passed as 504.
    expect([200, 400, 404, 501, 504], await response.text()).toContain(response.status);
    statuses.add(response.status);
  }
  const good = bodies.map((body) => Buffer.from(JSON.stringify(body)));
  await send(good[0]);
  expect([...statuses]).toEqual([200]);
  const bad = fc.oneof(
    mutated(bodies).map((body) => JSON.stringify(body)),
    damaged(good),
  );
  await fc.assert(fc.asyncProperty(bad, send), runs);
  expect([...statuses]).toContain(400);
  await expect.poll(() => gateway.service.requests.size).toBe(0);
});
