import type { DiskUse } from "../../../common/capacity.js";
import { readDecoderSpec } from "../../../model/architecture.js";
import type { Checkpoint } from "../../../model/checkpoint.js";
import type { Architecture, DecoderSpec, TensorSpec } from "../../../model/decoder-spec.js";
import { identityOf } from "../../../model/families/parts.js";
import { listTensors, weightFiles } from "../../../model/safetensors.js";
import { KV_LAYOUT, kvBytesPerToken } from "../kv-shape.js";
import { decoderTensors, hasOwnHead } from "./checkpoint-tensors.js";
import {
  type ConvertOptions,
  cannotConvert,
  convertGraph,
  type GraphRecipe,
  isConverted,
  pendingConversion,
} from "./convert-graph.js";
import { CpuGraph } from "./decoder-graph.js";
import { bytesOf, type WeightLayout } from "./weight-layout.js";
import { type Precision, WeightedGraph } from "./weighted-graph.js";

export { PRECISIONS, type Precision } from "./weighted-graph.js";

const PART = "text";
/** Older checkpoints store these, and `transformers` too computes them again from the config. */
const DERIVED_TENSOR = /\.rotary_emb\.inv_freq$/;

/** Plain data, so that it can be posted to another thread. */
export interface ConvertedModel {
  graphPath: string;
  /** Equal wherever the weights, architecture, precision and KV layout are equal, and only there. */
  fingerprint: string;
  precision: Precision;
  spec: DecoderSpec;
  architecture: Architecture;
  /** For one copy of a token. A runner holds two: one in the pool and one in its arena. */
  kvBytesPerToken: number;
}

/** Turns a checkpoint's language model into an ONNX graph, unless the cache has it already. */
export async function convertCheckpoint(checkpoint: Checkpoint, options: ConvertOptions): Promise<ConvertedModel> {
  const { precision } = options;
  const spec = await storedSpec(checkpoint, precision);
  const { architecture } = spec;
  const graph = await convertGraph(checkpoint, recipeOf(spec), options);
  return { ...graph, precision, spec, architecture, kvBytesPerToken: kvBytesPerToken(architecture) };
}

/** A merged LoRA often says that its head is tied, yet stores one that was trained. `transformers` uses that one too. */
async function storedSpec(checkpoint: Checkpoint, precision: Precision): Promise<DecoderSpec> {
  const spec = await readDecoderSpec(checkpoint.directory);
  if (!spec.architecture.tiedEmbeddings) return spec;
  const files = await weightFiles(checkpoint.directory);
  try {
    // Some checkpoints store a copy, and to compare it at every start would read both tables whole.
    if (await isConverted(checkpoint, files, recipeOf(spec), precision)) return spec;
    if (!(await hasOwnHead(await listTensors(files), spec))) return spec;
    return { ...spec, architecture: { ...spec.architecture, tiedEmbeddings: false } };
  } catch (cause) {
    throw cannotConvert(checkpoint, cause);
  }
}

function recipeOf(spec: DecoderSpec): GraphRecipe {
  return {
    part: PART,
    settings: [KV_LAYOUT, identityOf(spec)],
    build: (graph) => new CpuGraph(graph, spec).build(),
    rename: (stored) => decoderTensors(stored, spec),
    mayIgnore: (name) => DERIVED_TENSOR.test(name),
  };
}

export interface ConversionSize extends Pick<ConvertedModel, "kvBytesPerToken"> {
  /** The weights that each worker copies into memory of its own. */
  residentBytes: number;
  disk: DiskUse;
}

/** What a checkpoint's language model takes once converted. It reads only the config. */
export async function sizeConversion(checkpoint: Checkpoint, precision: Precision): Promise<ConversionSize> {
  const spec = await readDecoderSpec(checkpoint.directory);
  const graph = new WeightedGraph(precision);
  try {
    new CpuGraph(graph, spec).build();
  } catch (cause) {
    throw cannotConvert(checkpoint, cause);
  }
  // A table that is only looked up stays in the mapped file.
  const isLookedUp = (tensor: TensorSpec): boolean =>
    "rows" in tensor || (tensor.name === spec.embedding.name && !spec.architecture.tiedEmbeddings);
  const resident = graph.layout.entries.filter(({ tensors }) => !tensors.some(isLookedUp));
  return {
    residentBytes: resident.reduce((sum, { matrix }) => sum + bytesOf(matrix), 0),
    kvBytesPerToken: kvBytesPerToken(spec.architecture),
    disk: await pendingConversion(checkpoint, PART, graph),
  };
}

/** Where each weight lies in a converted model's weights file. It follows from the spec, so nothing is read. */
export function layoutOf({ spec, precision }: ConvertedModel): WeightLayout {
  const graph = new WeightedGraph(precision);
  new CpuGraph(graph, spec).build();
  return graph.layout;
}
