import { expect, onTestFinished, test } from "vitest";
import { convertCheckpoint } from "../../../../src/engine/onnx/convert/convert.js";
import { OnnxRunner } from "../../../../src/engine/onnx/cpu/onnx-runner.js";
import { buildCudaGraph } from "../../../../src/engine/onnx/cuda/cuda-graph.js";
import { prepareCudaModel } from "../../../../src/engine/onnx/cuda/cuda-model.js";
import { checkFusedSizes } from "../../../../src/engine/onnx/cuda/fused-ops.js";
import { roomForCache } from "../../../../src/engine/onnx/cuda/gpu-memory.js";
import { ELEMENT_BYTES, positionWeights } from "../../../../src/engine/onnx/cuda/stored-weights.js";
import { compareFirstLayers, traceRunner } from "../../../../src/engine/onnx/gpu/self-test.js";
import { scratchFolder } from "../../../common/support/scratch-folder.js";
import { writeTinyCheckpoint } from "../../../support/tiny-checkpoint.js";
import { TINY_REFERENCE, useScratchCache } from "../support/tiny-model.js";

test.each(TINY_REFERENCE.cases.map(({ model }) => model))("the graph of %s takes every weight, whole", async (name) => {
  useScratchCache();
  const checkpoint = await writeTinyCheckpoint(scratchFolder(), { model: name });
  for (const precision of ["f16", "q8", "q4"]) {
    const { spec, weights } = await prepareCudaModel(checkpoint, { precision });
    const all = new Map([...weights, ...positionWeights(spec, 32)]);
    const { inputs } = buildCudaGraph(spec, all, "f16");
    expect(new Set(inputs.flatMap(({ pieces }) => pieces))).toEqual(new Set([...all.values()].flatMap((w) => w.parts)));
    for (const { dims, pieces } of inputs) {
      const values = pieces.reduce((sum, { byteLength, dtype }) => sum + byteLength / ELEMENT_BYTES[dtype], 0);
      expect(dims.reduce((product, size) => product * size)).toBe(values);
    }
  }
});

test.each([
  ["f16", "f32"],
  ["bf16", "f32"],
  ["q8", "q8"],
])("a GPU in %s has the fingerprint of a CPU in %s, so they exchange blocks", async (onGpu, onCpu) => {
  useScratchCache();
  const checkpoint = await writeTinyCheckpoint(scratchFolder(), { shards: 2 });
  const { fingerprint } = await prepareCudaModel(checkpoint, { precision: onGpu });
  expect(fingerprint).toBe((await convertCheckpoint(checkpoint, { precision: onCpu })).fingerprint);
});

test("the self-test's first layers pass their own model, and fail another", async () => {
  useScratchCache();
  const write = (seed) => writeTinyCheckpoint(scratchFolder(), { seed, config: { num_hidden_layers: 4 } });
  const traceOf = async (model) => {
    const options = { cache: { blockSize: 16, blockCount: 20 }, threads: 1, maxSequences: 3, sampledVocabSize: 100 };
    const runner = new OnnxRunner({ ...options, model });
    onTestFinished(() => runner.close());
    return traceRunner(runner, options);
  };
  const wholeOf = async (checkpoint) => traceOf(await convertCheckpoint(checkpoint, { precision: "f32" }));
  const own = await write(0);
  const { firstLayers } = await prepareCudaModel(own, { precision: "f16" });
  expect(firstLayers.architecture.layers).toBe(2);
  const [expected, other] = [await traceOf(firstLayers), await wholeOf(await write(1))];
  expect(compareFirstLayers(await wholeOf(own), expected)).toBeLessThan(0.05);
  expect(() => compareFirstLayers(other, expected)).toThrow("its keys and values differ from the CPU's");
});

const QWEN3_8B = {
  hiddenSize: 4096,
  intermediateSize: 12_288,
  heads: 32,
  kvHeads: 8,
  headSize: 128,
  vocabSize: 151_936,
};

test.each([
  [{ headSize: 72 }, "head_dim must be a multiple of 16, up to 256, on CUDA, got 72"],
  [{ headSize: 512 }, "up to 256, on CUDA, got 512"],
  [{ intermediateSize: 100 }, "intermediate_size must be a multiple of 8 on CUDA, got 100"],
])("a model with %o is refused", (sizes, message) => {
  expect(() => checkFusedSizes({ ...QWEN3_8B, ...sizes })).toThrow(message);
});

test("the cache gets what the weights and a step leave of a worker's share", () => {
  const room = (freeGb, needs = {}) =>
    roomForCache(
      { name: "A GPU", freeBytes: freeGb * 1e9, totalBytes: 80e9 },
      { architecture: QWEN3_8B, weightBytes: 16e9, cacheBytes: 0, workers: 1, ...needs },
    ) / 1e9;
  expect(room(80)).toBeCloseTo(54, 0);
  expect(room(80, { workers: 2 })).toBe(room(40));
  expect(room(60, { workers: 2 })).toBe(room(30));
  expect(room(41, { workers: 2 })).toBe(room(40));
  expect(() => room(80, { workers: 2, cacheBytes: 30e9 })).toThrow("each of 2 workers needs");
  expect(() => room(20)).toThrow(/a worker needs 16.0 GB for weights, .* A GPU has 20.0 GB free of 80.0 GB/);
  expect(() => room(80, { workers: 4 })).toThrow("each of 4 workers needs");
  expect(() => room(80, { cacheBytes: 70e9 })).toThrow("70.0 GB for the KV cache");
});
