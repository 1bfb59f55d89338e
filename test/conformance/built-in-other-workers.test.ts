import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { checkWorker } from "../../src/conformance/check-worker.js";
import { scratchFolder } from "../common/support/scratch-folder.js";
import { writeTinyEmbedder } from "../embedding/reference.js";
import { useTinyWhisper } from "../support/tiny-whisper.js";
import { checkListed, failuresOf, OTHER_RULES, rulesWith } from "./support/conformance.js";

const mesh = useTinyWhisper();
const allOf = (prefix: string) => [
  ...["card", "health", "status"],
  ...OTHER_RULES.filter((rule) => rule.startsWith(prefix)),
  "keepalive",
];

test.for([
  ["qwen3-embedding", "embed"],
  ["qwen3-logit-score", "rerank"],
])("the ONNX engine keeps every rule with %s", async ([name, prefix]) => {
  const folder = scratchFolder();
  vi.stubEnv("STATOR_CACHE", join(folder, "cache"));
  onTestFinished(() => void vi.unstubAllEnvs());
  const { directory: model } = await writeTinyEmbedder(join(folder, name), name);
  const worker = await mesh.local.worker({ model, engine: "onnx", precision: "f32" });
  const report = await checkListed(mesh.local.mesh, worker.address);
  expect([failuresOf(report), rulesWith("pass", report)]).toEqual([[], allOf(prefix)]);
  expect(worker.requests.size).toBe(0);
});

test("the ONNX engine keeps every rule with Whisper, and shows its kind without a card", async () => {
  const report = await checkListed(mesh.local.mesh, mesh.worker.address);
  expect([failuresOf(report), rulesWith("pass", report)]).toEqual([[], allOf("transcribe")]);
  const probed = await checkWorker(mesh.worker.address, { pingIntervalMs: 50 });
  expect([failuresOf(probed), rulesWith("skip", probed)]).toEqual([[], ["card", "transcribe-languages"]]);
});
