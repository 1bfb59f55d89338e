import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, describe, expect, onTestFinished, test } from "vitest";
import { OnnxRunner } from "../../../../src/engine/onnx/cpu/onnx-runner.js";
import { compareTraces, traceRunner } from "../../../../src/engine/onnx/gpu/self-test.js";
import { openRunner } from "../../../../src/engine/onnx/open-runner.js";
import { scratchFolder } from "../../../common/support/scratch-folder.js";
import { killAll, runStator } from "../../../support/stator-process.js";
import { tinyConfig } from "../../../support/tiny-checkpoint.js";
import { convertTiny, failOnWarning } from "../support/tiny-model.js";

const OPTIONS = {
  cache: { blockSize: 16, blockCount: 20 },
  threads: 1,
  spin: false,
  maxSequences: 1,
  sampledVocabSize: 100,
  warn: failOnWarning,
};

afterAll(killAll);

// Other systems reach their GPUs without Vulkan, so theirs cannot be hidden this way.
test.runIf(process.platform === "linux").each([
  ["webgpu", /--device webgpu needs a GPU and its driver .*: Failed to get a WebGPU adapter/],
  ["cuda", /--device cuda needs (NVIDIA's driver .*Install version 580|an NVIDIA GPU .*nvidia-smi|Linux on x64)/],
])("a worker without its %s device says so before it looks for the weights", async (device, message) => {
  const env = { VK_DRIVER_FILES: "/none", VK_ICD_FILENAMES: "/none", CUDA_VISIBLE_DEVICES: "-1" };
  const folder = scratchFolder();
  writeFileSync(join(folder, "config.json"), JSON.stringify(tinyConfig("llama-tied")));
  const { code, output } = await runStator(["worker", "--model", folder, "--device", device], { env });
  expect(output).toMatch(message);
  expect(code).not.toBe(0);
});

test.each([
  [{ blockSize: 8, blockCount: 99 }, "--block-size must be a power of two from 16 up on WebGPU, got 8"],
  [{ blockSize: 48, blockCount: 99 }, "--block-size must be a power of two from 16 up on WebGPU, got 48"],
  [{ blockSize: 256, blockCount: 99 }, "room in a context of 256, got 256"],
  [{ blockSize: 16, blockCount: 14 }, "--kv-cache-tokens must be at least 240 on a GPU, got 224"],
])("a cache of %o is refused", async (cache, message) => {
  const deviceSetup = { device: "webgpu", cacheOnGpu: true };
  await expect(openRunner({ ...OPTIONS, model: await convertTiny({}), cache, deviceSetup })).rejects.toThrow(message);
});

describe("the self-test", () => {
  /** Compares a runner that `spoil` has changed with an f32 one. */
  async function selfTest(spoil, precision = "f32") {
    const trace = async (precision, change) => {
      const runner = new OnnxRunner({ ...OPTIONS, model: await convertTiny({ model: "qwen3" }, precision) });
      onTestFinished(() => runner.close());
      change(runner, runner.step.bind(runner));
      return traceRunner(runner, OPTIONS);
    };
    return compareTraces(await trace(precision, spoil), await trace("f32", () => {}));
  }

  test("lets rounding pass", async () => {
    expect(await selfTest(() => {}, "q8")).toBeGreaterThan(0);
  });

  test("refuses a pool that loses what is written to it", async () => {
    const spoil = (runner) => {
      const write = runner.blocks.write.bind(runner.blocks);
      runner.blocks.write = (blocks) => write(blocks.map(({ slot, bytes }) => ({ slot, bytes: bytes.map(() => 0) })));
    };
    await expect(selfTest(spoil)).rejects.toThrow(/its logits after a copied prefix differ from the CPU's by \d+%/);
  });

  test("refuses a wrong greedy pick", async () => {
    const spoil = (runner, step) => {
      runner.step = async (chunks) => (await step(chunks)).map((token) => (token + 1) % 100);
    };
    await expect(selfTest(spoil)).rejects.toThrow("is not the likeliest token");
  });

  test("refuses logits that are not numbers", () => {
    const trace = (value) => new Map([["logits", Float32Array.of(1, value)]]);
    expect(() => compareTraces(trace(Number.NaN), trace(2))).toThrow("its logits are not finite");
  });
});
