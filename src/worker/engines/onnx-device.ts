// What the built-in engine does differently on each device.
import { totalmem } from "node:os";
import { memoryLimit } from "../../common/capacity.js";
import { convertCheckpoint, type DecoderOptions, storedPrecision } from "../../engine/onnx/convert/convert.js";
import type { DeviceSetup } from "../../engine/onnx/devices.js";
import { checkDeviceSupport } from "../../engine/onnx/gpu/device-support.js";
import { probeWebGpu } from "../../engine/onnx/gpu/probe-webgpu.js";
import type { RunnerOptions } from "../../engine/onnx/open-runner.js";
import { type Checkpoint, openCheckpoint } from "../../model/checkpoint.js";
import { type BuiltInSizes, shareOfCache } from "./built-in.js";
import type { ModelOptions } from "./definition.js";
import { sizeModel } from "./onnx-size.js";

/** The share of the machine's memory that its workers' KV caches may take by default. */
const CACHE_MEMORY_SHARE = 1 / 3;
/** WebGPU does not tell how much memory a GPU has. */
const DEFAULT_WEBGPU_CACHE_BYTES = 2 ** 32;
/** Attention's work space grows with the chunk, and larger ones are no faster. */
const CPU_PREFILL = { prefillChunkTokens: 128, prefillStepMs: 500 };
/** Prefill is 1.4 times as fast as with chunks of 2,048. */
export const WEBGPU_PREFILL_CHUNK = 8192;

/** What is settled before the weights are downloaded. */
export interface DevicePlan {
  deviceSetup: DeviceSetup;
  sizes: BuiltInSizes;
  /** Makes what the device loads. */
  prepare(checkpoint: Checkpoint, hooks: Omit<DecoderOptions, "precision">): Promise<RunnerOptions["model"]>;
}

export function planCpu(options: ModelOptions): Promise<DevicePlan> {
  return planConverted(options, { device: "cpu", cacheOnGpu: false });
}

export async function planWebGpu(options: ModelOptions): Promise<DevicePlan> {
  return planConverted(options, await probeWebGpu());
}

async function planConverted(options: ModelOptions, deviceSetup: DeviceSetup): Promise<DevicePlan> {
  const precision = storedPrecision(options.precision);
  const configs = await openCheckpoint(options.model, { weights: false });
  const { spec, hostWeightBytes, blockSize, bytesPerToken } = await sizeModel(configs, { ...options, ...deviceSetup });
  if (deviceSetup.device === "webgpu") checkDeviceSupport(spec, "webgpu", precision);
  // A GPU keeps a token in f16.
  const sizes: BuiltInSizes = deviceSetup.cacheOnGpu
    ? {
        ...shareOfCache(DEFAULT_WEBGPU_CACHE_BYTES, bytesPerToken / 2, options),
        prefill: { prefillChunkTokens: WEBGPU_PREFILL_CHUNK, prefillChunkWhileDecoding: 1024 },
      }
    : {
        ...shareOfCache(defaultHostCacheBytes(hostWeightBytes), bytesPerToken, options),
        defaultBlockSize: blockSize,
        prefill: { ...CPU_PREFILL, prefillChunkWhileDecoding: options.favoursDecoding ? 16 : undefined },
      };
  return { deviceSetup, sizes, prepare: (checkpoint, hooks) => convertCheckpoint(checkpoint, { ...hooks, precision }) };
}

function defaultHostCacheBytes(weightBytes: number): number {
  const share = Math.min(totalmem(), process.constrainedMemory() || Infinity) * CACHE_MEMORY_SHARE;
  return Math.min(share, memoryLimit().bytes - weightBytes);
}
