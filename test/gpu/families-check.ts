// Runs the tiny model of each family on a GPU, and compares it with `transformers`. It prints what the device refuses.
import assert from "node:assert/strict";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Command, Option } from "commander";
import { messageOf } from "../../src/common/stator-error.js";
import { WORKER_PRECISIONS } from "../../src/engine/onnx/convert/convert.js";
import { relativeError } from "../../src/engine/onnx/gpu/self-test.js";
import { hasExperts } from "../../src/model/decoder-spec.js";
import { planCuda } from "../../src/worker/engines/onnx-cuda.js";
import { planWebGpu } from "../../src/worker/engines/onnx-device.js";
import { RecordedRuns } from "../engine/onnx/support/recorded-logits.js";
import {
  FAMILY_MODELS,
  FAMILY_REFERENCE,
  referenceLogits,
  writeFamilyCheckpoint,
} from "../support/family-checkpoint.js";
import { openDevice } from "./open-device.js";

const MOST_ERROR: Record<string, number> = { f16: 0.02, f32: 0.02, bf16: 0.1, q8: 0.3, q4: 1 };
const options = new Command()
  .option("--models <names...>", "of test/fixtures/families", FAMILY_MODELS)
  .addOption(new Option("--device <name>").choices(["webgpu", "cuda"]).default("cuda"))
  .addOption(new Option("--precision <bits>").choices(WORKER_PRECISIONS).default("f16"))
  .parse()
  .opts();
const { tokens, positions } = FAMILY_REFERENCE;
const scratch = mkdtempSync(join(tmpdir(), "stator-families-"));
process.env.STATOR_CACHE ??= join(scratch, "cache");

async function check(name: string): Promise<number> {
  const checkpoint = await writeFamilyCheckpoint(join(scratch, name), name);
  const plan = options.device === "cuda" ? planCuda : planWebGpu;
  const { deviceSetup, sizes, prepare } = await plan({ ...options, model: checkpoint.directory, workersOnHost: 1 });
  const model = await prepare(checkpoint, {});
  const runner = await openDevice({ model, deviceSetup, pageBlocks: sizes.pageBlocks }, 2048, 4);
  const jobs = [1, 21, 47, 48].map((promptLength) => ({ text: tokens, promptLength }));
  const found = await new RecordedRuns(runner, { maxSequences: 4, prefillChunkTokens: 30 })
    .run(jobs)
    .finally(() => runner.close());
  const errors = found.flatMap((logits) =>
    referenceLogits(name).flatMap((row, index) =>
      logits.has(positions[index]) ? relativeError(logits.get(positions[index]), row) : [],
    ),
  );
  // Where two experts nearly tie, rounding chooses, so a quarter of such a model's rows may be further off.
  const judged = errors.toSorted((a, b) => b - a)[hasExperts(model.spec) ? Math.floor(errors.length / 4) : 0];
  const precision = model.half === "bf16" && options.precision === "f16" ? "bf16" : options.precision;
  assert.ok(judged < MOST_ERROR[precision], `its errors are ${errors.map((error) => error.toFixed(3))}`);
  return judged;
}

for (const name of options.models) {
  try {
    console.log(`${name}: within ${(100 * (await check(name))).toFixed(2)}%`);
  } catch (error) {
    const isRefusal = /^--(device \w+ does not support|precision must be)/.test(messageOf(error));
    console.log(`${name}: ${isRefusal ? "refused" : "FAILED"}: ${messageOf(error)}`);
    if (!isRefusal) process.exitCode = 1;
  }
}
rmSync(scratch, { recursive: true });
