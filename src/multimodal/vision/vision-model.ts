import { type ConvertOptions, convertGraph, type GraphRecipe, hash } from "../../engine/onnx/convert/convert-graph.js";
import { renameTensors } from "../../engine/onnx/convert/tensor-shapes.js";
import { atLeastQ8 } from "../../engine/onnx/convert/weighted-graph.js";
import { readDecoderSpec } from "../../model/architecture.js";
import type { Checkpoint } from "../../model/checkpoint.js";
import { type Preprocessing, readPreprocessing } from "./preprocessing.js";
import { layersInUse, readVisionArchitecture, type VisionArchitecture } from "./vision-architecture.js";
import { TOWER, VisionGraph } from "./vision-graph.js";

/** Versions of `transformers` differ in what they put before a tower's own names. */
const TOWER_PREFIX = /^(model\.)?(vision_tower\.(vision_model\.)?|vision_model\.)/;
const PROJECTOR_TENSOR = /^(?:model\.)?((?:connector|multi_modal_projector)\..*)/;
/** LLaVA reads a tower's inner states, and so none of what turns the last one into a summary. */
const TOWER_SUMMARY = /^vision_model\.(post_layernorm|head)\./;
const TOWER_LAYER = /^vision_model\.encoder\.layers\.(\d+)\./;

/** Plain data, so that it can be posted to another thread. */
export interface VisionModel {
  graphPath: string;
  /** Equal wherever the encoder's weights, architecture, precision and preprocessing are equal, and only there. */
  fingerprint: string;
  architecture: VisionArchitecture;
  preprocessing: Preprocessing;
}

/** Turns a checkpoint's vision tower and projector into an ONNX graph, unless the cache has it already. */
export async function prepareVisionModel(checkpoint: Checkpoint, options: ConvertOptions): Promise<VisionModel> {
  const { hiddenSize } = (await readDecoderSpec(checkpoint.directory)).architecture;
  const architecture = await readVisionArchitecture(checkpoint.directory, hiddenSize);
  const preprocessing = await readPreprocessing(checkpoint.directory, architecture);
  // A tower is bound by arithmetic and not by memory, so 4 bits would cost accuracy and gain no speed.
  const precision = atLeastQ8(options.precision);
  const recipe: GraphRecipe = {
    part: "vision",
    settings: architecture,
    build: (graph) => new VisionGraph(graph, architecture).build(),
    rename: (stored) => renameTensors(stored, nameInGraph),
    mayIgnore(name) {
      const layer = Number(TOWER_LAYER.exec(name)?.[1]);
      return TOWER_SUMMARY.test(name) || (layer >= layersInUse(architecture) && layer < architecture.tower.layers);
    },
  };
  const graph = await convertGraph(checkpoint, recipe, { ...options, precision });
  const fingerprint = hash([graph.fingerprint, preprocessing]);
  return { graphPath: graph.graphPath, fingerprint, architecture, preprocessing };
}

/** Undefined for a tensor of the language model. */
function nameInGraph(name: string): string | undefined {
  return TOWER_PREFIX.test(name) ? name.replace(TOWER_PREFIX, `${TOWER}.`) : PROJECTOR_TENSOR.exec(name)?.[1];
}
