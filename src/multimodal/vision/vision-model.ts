import { createHash } from "node:crypto";
import { type ConvertOptions, convertGraph, type GraphRecipe } from "../../engine/onnx/convert/convert-graph.js";
import { readArchitecture } from "../../model/architecture.js";
import type { Checkpoint } from "../../model/checkpoint.js";
import { type Preprocessing, readPreprocessing } from "./preprocessing.js";
import { readVisionArchitecture, type VisionArchitecture } from "./vision-architecture.js";
import { buildVisionGraph } from "./vision-graph.js";
import { matchVisionTensors } from "./vision-tensors.js";

/** Plain data, so that it can be posted to another thread. */
export interface VisionModel {
  graphPath: string;
  /** Equal wherever the encoder's weights, architecture, precision and preprocessing are equal, and only there. */
  fingerprint: string;
  architecture: VisionArchitecture;
  preprocessing: Preprocessing;
}

/** Turns a checkpoint's vision tower and projector into an ONNX graph, or finds that done already. */
export async function prepareVisionModel(checkpoint: Checkpoint, options: ConvertOptions): Promise<VisionModel> {
  const { hiddenSize } = await readArchitecture(checkpoint.directory);
  const architecture = await readVisionArchitecture(checkpoint.directory, hiddenSize);
  const preprocessing = await readPreprocessing(checkpoint.directory, architecture);
  // A tower is bound by arithmetic and not by memory, so 4 bits would cost accuracy and gain no speed.
  const precision = options.precision === "f32" ? "f32" : "q8";
  const recipe: GraphRecipe = {
    part: "vision",
    settings: architecture,
    select: (stored) => matchVisionTensors(stored, architecture),
    build: (weights) => buildVisionGraph(architecture, weights, precision === "f32" ? 32 : 8),
  };
  const graph = await convertGraph(checkpoint, recipe, { ...options, precision });
  const identity = JSON.stringify([graph.fingerprint, preprocessing]);
  const fingerprint = createHash("sha256").update(identity).digest("hex").slice(0, 32);
  return { graphPath: graph.graphPath, fingerprint, architecture, preprocessing };
}
