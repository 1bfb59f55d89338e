import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { checkWorker } from "../../src/conformance/check-worker.js";
import { LocalMesh } from "../support/local-mesh.js";
import { writeTinyChatModel } from "../support/tiny-chat-model.js";
import { checkListed, failuresOf, GENERATE_RULES, rulesWith } from "./support/conformance.js";

const FOR_TEXT = [
  "large-messages",
  "resume",
  "feature-template-variables",
  "feature-continue-final-message",
  "feature-tools",
];
const local = new LocalMesh();
let model: string;

beforeAll(async () => {
  model = await writeTinyChatModel(await mkdtemp(join(tmpdir(), "stator-conformance-")), 1024);
});
afterAll(async () => {
  await local.close();
  await rm(model, { recursive: true });
});

test("the ONNX engine keeps every rule for a worker that takes tokens, and is left idle and serving", async () => {
  const worker = await local.worker({ model, engine: "onnx", precision: "f32", kvCacheTokens: 4096 });
  const report = await checkListed(local.mesh, worker.address);
  expect([failuresOf(report), rulesWith("skip", report)]).toEqual([[], FOR_TEXT]);
  await expect.poll(() => worker.requests.size).toBe(0);
  expect(worker.health.serving).toBe(true);
});

test("the simulated engine keeps those that need no logits, with or without its card", async () => {
  const worker = await local.worker({ model, blockSize: 12, contextLength: 1024, simSpeedup: 4 });
  const report = await checkListed(local.mesh, worker.address);
  const needsLogits = (rule) => rule.startsWith("feature-") || rule === "end-tokens";
  expect(failuresOf(report)).toEqual([]);
  expect(rulesWith("skip", report)).toEqual(
    GENERATE_RULES.filter((rule) => needsLogits(rule) || FOR_TEXT.includes(rule)),
  );

  const probed = await checkWorker(worker.address, { pingIntervalMs: 50 });
  expect([failuresOf(probed), probed.input]).toEqual([[], "tokens"]);
  expect(rulesWith("pass", probed)).toEqual(expect.arrayContaining(["tokenizer", "continuation", "kv-hashes"]));
});
