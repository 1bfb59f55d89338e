import type { DiskUse } from "../../../common/capacity.js";
import { readDecoderSpec } from "../../../model/architecture.js";
import type { Checkpoint } from "../../../model/checkpoint.js";
import type { Architecture, DecoderSpec, TensorSpec } from "../../../model/decoder-spec.js";
import { denseStackOptions, identityOf } from "../../../model/families/identity.js";
import { listTensors, weightFiles } from "../../../model/safetensors.js";
import { KV_LAYOUT } from "../kv-shape.js";
import { AdaptedGraph } from "./adapted-graph.js";
import { decoderTensors, hasOwnHead } from "./checkpoint-tensors.js";
import {
  type ConvertOptions,
  cannotConvert,
  convertGraph,
  type GraphRecipe,
  identifyGraph,
  isConverted,
  pendingConversion,
} from "./convert-graph.js";
import { PackedGraph } from "./packed-graph.js";
import { PaddedGraph } from "./padded-graph.js";
import type { Tensors } from "./tensor-shapes.js";
import { bytesOf, type WeightLayout } from "./weight-layout.js";
import { type Precision, WeightedGraph } from "./weighted-graph.js";

export {
  PRECISIONS,
  type Precision,
  storedPrecision,
  WORKER_PRECISIONS,
  type WorkerPrecision,
} from "./weighted-graph.js";

const PART = "text";
/** The second layer's keys and values come from every operator of the first. */
const FIRST_LAYERS = { layers: 2, vocabSize: 1024, contextLength: 8192 };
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
  /** Has the CPU run a graph in which each token may have an adapter. It changes no result of the base. */
  takesAdapters?: boolean | undefined;
}

export interface DecoderOptions extends ConvertOptions {
  /** The longest sequence that will be served, if it is shorter than the model's context. */
  contextLength?: number | undefined;
}

/** Turns a checkpoint's language model into an ONNX graph, unless the cache has it already. */
export async function convertCheckpoint(checkpoint: Checkpoint, options: DecoderOptions): Promise<ConvertedModel> {
  const spec = await storedSpec(checkpoint, options, PART);
  return convertSpec(checkpoint, spec, recipeOf(spec, PART), options);
}

/** For a device that reads the checkpoint as it is. The fingerprint is that of a conversion to f32. */
export async function identifyCheckpoint(
  checkpoint: Checkpoint,
  hooks: Omit<DecoderOptions, "precision">,
): Promise<{ spec: DecoderSpec; fingerprint: string; tensors: Tensors }> {
  const part = "fingerprint";
  const spec = await storedSpec(checkpoint, { ...hooks, precision: "f32" }, part);
  return { spec, ...(await identifyGraph(checkpoint, recipeOf(spec, part), { ...hooks, precision: "f32" })) };
}

/** Converts a small model that, on the first token ids, computes what the first layers of `whole` do. */
export function convertFirstLayers(
  checkpoint: Checkpoint,
  whole: DecoderSpec,
  options: ConvertOptions,
): Promise<ConvertedModel> {
  const layers = whole.layers.slice(0, FIRST_LAYERS.layers);
  const vocabSize = Math.min(whole.architecture.vocabSize, FIRST_LAYERS.vocabSize);
  const longRopeStart = whole.architecture.rope.longRope?.originalContextLength ?? 0;
  const contextLength = Math.min(whole.architecture.contextLength, longRopeStart + FIRST_LAYERS.contextLength);
  const architecture = { ...whole.architecture, layers: layers.length, vocabSize, contextLength, tiedEmbeddings: true };
  const { name, shape } = whole.embedding;
  const spec = { ...whole, architecture, layers, embedding: { name, shape: [vocabSize, shape[1]!] } };
  const rename = (stored: Tensors): Tensors => {
    const tensors = decoderTensors(stored, whole);
    const table = tensors.get(name)!;
    const byteLength = (table.byteLength / shape[0]!) * vocabSize;
    return tensors.set(name, { ...table, shape: spec.embedding.shape, byteLength });
  };
  return convertSpec(checkpoint, spec, { ...recipeOf(spec, "first-layers"), rename, mayIgnore: () => true }, options);
}

async function convertSpec(
  checkpoint: Checkpoint,
  spec: DecoderSpec,
  recipe: GraphRecipe,
  options: ConvertOptions,
): Promise<ConvertedModel> {
  const { architecture } = spec;
  const graph = await convertGraph(checkpoint, recipe, options);
  return { ...graph, precision: options.precision, spec, architecture };
}

/** A merged LoRA often says that its head is tied, yet stores one that was trained. `transformers` uses that one too. */
async function storedSpec(
  checkpoint: Checkpoint,
  { precision, contextLength }: DecoderOptions,
  part: string,
): Promise<DecoderSpec> {
  const spec = forContext(await readDecoderSpec(checkpoint.directory), contextLength);
  if (!spec.architecture.tiedEmbeddings) return spec;
  const files = await weightFiles(checkpoint.directory);
  try {
    // Some checkpoints store a copy, and to compare it at every start would read both tables whole.
    if (await isConverted(checkpoint, files, recipeOf(spec, part), precision)) return spec;
    if (!(await hasOwnHead(await listTensors(files), spec))) return spec;
    return { ...spec, architecture: { ...spec.architecture, tiedEmbeddings: false } };
  } catch (cause) {
    throw cannotConvert(checkpoint, cause);
  }
}

/** LongRoPE has other factors for a model that keeps within its original context. */
function forContext(spec: DecoderSpec, served = Infinity): DecoderSpec {
  const { architecture } = spec;
  const original = architecture.rope.longRope?.originalContextLength ?? 0;
  if (served > original || architecture.contextLength <= original) return spec;
  return { ...spec, architecture: { ...architecture, contextLength: original } };
}

function recipeOf(spec: DecoderSpec, part: string): GraphRecipe {
  const { rope, contextLength } = spec.architecture;
  // The first release runs the stored graph, of the models that it knows.
  const Graph = denseStackOptions(spec) ? PaddedGraph : PackedGraph;
  return {
    part: contextLength === rope.longRope?.originalContextLength ? `${part}-short` : part,
    settings: [KV_LAYOUT, identityOf(spec)],
    build: (graph) => new Graph(graph, spec).build(),
    rename: (stored) => decoderTensors(stored, spec),
    mayIgnore: (name) => DERIVED_TENSOR.test(name),
  };
}

export interface ConversionSize {
  spec: DecoderSpec;
  /** The weights that a step reads, and that must so stay in memory. */
  residentBytes: number;
  /** All of the weights, with floats in 16 bits. */
  gpuBytes: number;
  disk: DiskUse;
}

/** What a checkpoint's language model takes once converted. It reads only the config. */
export async function sizeConversion(checkpoint: Checkpoint, precision: Precision): Promise<ConversionSize> {
  const spec = await readDecoderSpec(checkpoint.directory);
  const graph = new WeightedGraph(precision);
  try {
    new PackedGraph(graph, spec).build();
  } catch (cause) {
    throw cannotConvert(checkpoint, cause);
  }
  // A table that is only looked up stays in the mapped file.
  const isLookedUp = (tensor: TensorSpec): boolean =>
    "rows" in tensor ||
    tensor === spec.perLayerEmbedding?.table ||
    (tensor.name === spec.embedding.name && !spec.architecture.tiedEmbeddings);
  const resident = graph.layout.entries.filter(({ tensors }) => !tensors.some(isLookedUp));
  return {
    residentBytes: resident.reduce((sum, { matrix }) => sum + bytesOf(matrix), 0),
    gpuBytes: graph.layout.entries.reduce((sum, { matrix }) => sum + bytesOf(matrix, 2), 0),
    spec,
    disk: await pendingConversion(checkpoint, PART, graph),
  };
}

/** Where each weight lies in a converted model's weights file. It follows from the spec, so nothing is read. */
export function layoutOf({ spec, precision }: ConvertedModel): WeightLayout {
  const graph = new WeightedGraph(precision);
  new PackedGraph(graph, spec).build();
  return graph.layout;
}

/** The graph that a CPU runs, over the converted weights file. */
export function buildPackedGraph({ spec, precision, takesAdapters }: ConvertedModel): Uint8Array {
  return new PackedGraph(new (takesAdapters ? AdaptedGraph : WeightedGraph)(precision), spec).build();
}
