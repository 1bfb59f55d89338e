import { invalid } from "../../common/stator-error.js";
import { sizeConversion, storedPrecision } from "../../engine/onnx/convert/convert.js";
import { MOST_ROWS, PREFILL_CHUNK, pageSizeFor } from "../../engine/onnx/cuda/batch.js";
import { prepareCudaModel } from "../../engine/onnx/cuda/cuda-model.js";
import { checkFusedSizes } from "../../engine/onnx/cuda/fused-ops.js";
import { mostCacheTokens, roomForCache } from "../../engine/onnx/cuda/gpu-memory.js";
import { probeCuda } from "../../engine/onnx/cuda/probe-cuda.js";
import { defaultPrecision } from "../../engine/onnx/devices.js";
import { checkDeviceSupport } from "../../engine/onnx/gpu/device-support.js";
import { selfTestBlocks } from "../../engine/onnx/gpu/self-test.js";
import { kvBytesPerToken } from "../../engine/onnx/kv-shape.js";
import { readDecoderSpec } from "../../model/architecture.js";
import { openCheckpoint } from "../../model/checkpoint.js";
import { DEFAULT_BLOCK_SIZE, type ModelOptions } from "./definition.js";
import type { DevicePlan } from "./onnx-device.js";

/** About 10 ms of a small model's time, and 60 of an 8B model's. */
const PREFILL_WHILE_DECODING = 2048;

/** Throws if the GPU is missing, or cannot run or hold the model. */
export async function planCuda(options: ModelOptions): Promise<DevicePlan> {
  const {
    precision = defaultPrecision("cuda"),
    blockSize = DEFAULT_BLOCK_SIZE,
    kvCacheTokens,
    kvCacheMemory = 0,
    workersOnGpu = 1,
  } = options;
  if (!Number.isInteger(Math.log2(blockSize)))
    throw invalid("--block-size", "must be a power of two on CUDA", blockSize);
  const gpu = probeCuda();
  const configs = await openCheckpoint(options.model, { weights: false });
  const spec = await readDecoderSpec(configs.directory);
  checkDeviceSupport(spec, "cuda", storedPrecision(precision));
  const experts = spec.layers.find((layer) => layer.experts)?.experts;
  const { architecture } = spec;
  checkFusedSizes(architecture);
  const { gpuBytes: weightBytes } = await sizeConversion(configs, storedPrecision(precision));
  const bytesPerToken = kvBytesPerToken(architecture) / 2;
  const cacheBytes = kvCacheTokens === undefined ? kvCacheMemory : kvCacheTokens * bytesPerToken;
  const pageBlocks = pageSizeFor(architecture.headSize, blockSize) / blockSize;
  const blockCount = cacheBytes > 0 ? Math.floor(cacheBytes / bytesPerToken / blockSize) : Infinity;
  const leastBlocks = selfTestBlocks({ blockSize, blockCount, pageBlocks }, architecture.contextLength);
  const leastCacheBytes = leastBlocks * blockSize * bytesPerToken;
  const room = roomForCache(gpu, {
    architecture,
    experts,
    weightBytes,
    cacheBytes,
    leastCacheBytes,
    workers: workersOnGpu,
  });
  return {
    deviceSetup: { device: "cuda", cacheOnGpu: true },
    sizes: {
      bytesPerToken,
      defaultCacheTokens: room / bytesPerToken,
      mostCacheTokens: mostCacheTokens(architecture),
      pageBlocks,
      defaultBatchSize: MOST_ROWS,
      prefill: { prefillChunkTokens: PREFILL_CHUNK, prefillChunkWhileDecoding: PREFILL_WHILE_DECODING },
    },
    prepare: (checkpoint, hooks) => prepareCudaModel(checkpoint, { ...hooks, precision }),
  };
}
