import { Code, invalid, StatorError } from "../../../common/stator-error.js";
import { type DecoderSpec, hasExperts } from "../../../model/decoder-spec.js";
import type { Precision } from "../convert/weighted-graph.js";

type GpuDevice = "webgpu" | "cuda";

const ON_EVERY_GPU = Object.values({
  decoder: ["architecture", "embedding", "layers", "finalNorm", "head", "unusedTensors", "zeroCenteredNorms"],
  factors: ["embeddingScale", "residualScale", "logitScale", "logitCap", "scale"],
  architecture: ["family", "multimodal", "contextLength", "normEpsilon", "tiedEmbeddings"],
  sizes: ["vocabSize", "hiddenSize", "intermediateSize", "heads", "kvHeads", "headSize"],
  layer: ["attentionNorm", "attention", "mlpNorm", "mlp", "postNorms"],
  blocks: ["qkv", "qkNorms", "output", "window", "sinks", "gateUp", "down", "activation"],
  experts: [
    "experts",
    "router",
    "chosen",
    "renormalizes",
    "separateNames",
    "interleaved",
    "clampedSwiglu",
    "alpha",
    "limit",
  ],
  weights: ["weight", "bias", "name", "shape"],
}).flat();
/** Every field of a spec that a device's graph honours. A model with any other is refused, until the field is added here. */
const SUPPORTED_FIELDS: Record<GpuDevice, ReadonlySet<string>> = {
  webgpu: new Set(ON_EVERY_GPU),
  cuda: new Set([...ON_EVERY_GPU, "scoreCap", "queryGrowth", "beta", "period"]),
};

/**
 * WebGPU's quantized experts take no zero points. CUDA's must be constants of the graph, which the runtime rearranges
 * in host memory.
 */
const EXPERT_PRECISIONS: Record<GpuDevice, { stored: Precision[]; advice: string }> = {
  webgpu: { stored: ["f32", "q8"], advice: "q8 or f16" },
  cuda: { stored: ["f32"], advice: "f16 or bf16" },
};

/** Throws, naming the field, if a GPU's graph would leave out any part of `spec`. */
export function checkDeviceSupport(spec: DecoderSpec, device: GpuDevice, precision: Precision): void {
  const check = (part: unknown, path: string[]): void => {
    if (typeof part !== "object" || part === null) return;
    for (const [field, value] of Object.entries(part)) {
      // Every device takes its ropes from the same tables.
      if (field === "rope") continue;
      if (value !== undefined && !Array.isArray(part) && !SUPPORTED_FIELDS[device].has(field)) {
        const feature = `${[...path, field].join(".")} of this ${spec.architecture.family} model`;
        throw new StatorError(Code.Unimplemented, `--device ${device} does not support ${feature}: use --device cpu`);
      }
      check(value, [...path, field]);
    }
  };
  check(spec, []);
  const { stored, advice } = EXPERT_PRECISIONS[device];
  if (hasExperts(spec) && !stored.includes(precision)) {
    throw invalid("--precision", `must be ${advice} for a model with experts on ${device}`, precision);
  }
}
