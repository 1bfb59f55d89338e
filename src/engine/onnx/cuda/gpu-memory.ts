// How a worker divides its share of a GPU's memory. It touches no GPU.
import { formatBytes } from "../../../common/capacity.js";
import type { Architecture, ExpertsSpec } from "../../../model/decoder-spec.js";
import { MOST_ROWS, MOST_TOKENS } from "./batch.js";
import { type GpuFacts, outOfMemory } from "./driver.js";
import { HALF_BYTES } from "./kernels.js";

/** The rest is left for other programs, and for what the reserve has missed. */
const USED_SHARE = 0.92;
/** For the code and the workspaces of cuBLAS, cuDNN and the captured graphs. */
const LIBRARY_BYTES = 2 ** 30;
/** Attention's kernels index a plane with 32 bits. */
const MOST_PLANE_LENGTH = 2 ** 31 - 2 ** 22;

export interface GpuNeeds {
  architecture: Architecture;
  /** Those of any one layer. */
  experts?: ExpertsSpec | undefined;
  weightBytes: number;
  /** A cache of a size that was asked for. */
  cacheBytes: number;
  /** The least that is of use, if none was. */
  leastCacheBytes?: number;
  /** How many workers share the GPU. */
  workers: number;
}

/** Gives what is left for the KV cache. Throws if the weights, a step and `cacheBytes` do not fit. */
export function roomForCache(gpu: GpuFacts, needs: GpuNeeds): number {
  const { architecture, experts, weightBytes, cacheBytes, leastCacheBytes = 0, workers } = needs;
  const reserved = reserveOf(architecture, experts);
  const roomIn = (bytes: number): number => bytes * USED_SHARE - weightBytes - reserved;
  const most = Math.min(gpu.freeBytes, gpu.totalBytes / workers);
  // Workers that start together each see what the others have yet to take as free. One that restarts does not.
  const [evenRoom, mostRoom] = [roomIn(gpu.freeBytes / workers), roomIn(most)];
  const room = evenRoom > mostRoom / 4 ? evenRoom : mostRoom;
  if (cacheBytes > 0 ? weightBytes + reserved + cacheBytes <= most : room > leastCacheBytes) return room;
  const parts = [`${formatBytes(weightBytes)} for weights`, `${formatBytes(reserved)} to compute in`];
  const cache = cacheBytes > 0 ? `${formatBytes(cacheBytes)} for the KV cache` : "room for a KV cache";
  throw outOfMemory(
    gpu,
    `${workers > 1 ? `each of ${workers} workers` : "a worker"} needs ${parts.join(", ")} and ${cache}`,
  );
}

export function mostCacheTokens({ kvHeads, headSize }: Architecture): number {
  return Math.floor(MOST_PLANE_LENGTH / (kvHeads * headSize));
}

function reserveOf(architecture: Architecture, experts: ExpertsSpec | undefined): number {
  const { hiddenSize, intermediateSize, heads, kvHeads, headSize, vocabSize } = architecture;
  const inExperts = experts ? experts.chosen * (3 * experts.down.weight.shape[2]! + 2 * hiddenSize) : 0;
  const valuesOfToken = inExperts + 3 * intermediateSize + 2 * (heads + 2 * kvHeads) * headSize + 6 * hiddenSize;
  // ONNX Runtime's arena doubles as it grows.
  return LIBRARY_BYTES + HALF_BYTES * (2 * MOST_TOKENS * valuesOfToken + MOST_ROWS * vocabSize);
}
