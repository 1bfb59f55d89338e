import { type Architecture, readArchitecture } from "../../../model/architecture.js";
import type { Checkpoint } from "../../../model/checkpoint.js";
import { KV_LAYOUT, kvBytesPerToken } from "../kv-shape.js";
import { matchTensors } from "./checkpoint-tensors.js";
import { type ConvertOptions, convertGraph, type GraphRecipe, type Precision } from "./convert-graph.js";
import { buildDecoderGraph, type WeightBits } from "./decoder-graph.js";

export { type ConvertOptions, PRECISIONS, type Precision } from "./convert-graph.js";

const WEIGHT_BITS: Record<Precision, WeightBits> = {
  f32: { layers: 32, vocabulary: 32 },
  q8: { layers: 8, vocabulary: 8 },
  // An error in the head lands directly on a logit, so it keeps 8 bits.
  q4: { layers: 4, vocabulary: 8 },
};

/** Plain data, so that it can be posted to another thread. */
export interface ConvertedModel {
  graphPath: string;
  /** Equal wherever the weights, architecture, precision and KV layout are equal, and only there. */
  fingerprint: string;
  precision: Precision;
  architecture: Architecture;
  /** For one copy of a token. A runner holds two: one in the pool and one in its arena. */
  kvBytesPerToken: number;
}

/** Turns a checkpoint's language model into an ONNX graph, or finds that done already without opening the weights. */
export async function convertCheckpoint(checkpoint: Checkpoint, options: ConvertOptions): Promise<ConvertedModel> {
  const { precision } = options;
  const architecture = await readArchitecture(checkpoint.directory);
  const recipe: GraphRecipe = {
    part: "text",
    settings: [KV_LAYOUT, architecture],
    select: (stored) => matchTensors(stored, architecture),
    build: (weights) => buildDecoderGraph(architecture, weights, WEIGHT_BITS[precision]),
  };
  const graph = await convertGraph(checkpoint, recipe, options);
  return { ...graph, precision, architecture, kvBytesPerToken: kvBytesPerToken(architecture) };
}
