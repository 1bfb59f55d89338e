import { createHash } from "node:crypto";
import { open, readFile, realpath, stat, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { type DiskUse, requireDisk } from "../../../common/capacity.js";
import type { ProgressListener } from "../../../common/progress.js";
import { Code, messageOf, StatorError } from "../../../common/stator-error.js";
import type { Checkpoint } from "../../../model/checkpoint.js";
import { listTensors, weightFiles } from "../../../model/safetensors.js";
import {
  type CacheEntry,
  type Converter,
  cachedConversion,
  entriesFolder,
  FORMAT_VERSION,
  hasEntry,
  isMadeFrom,
} from "./conversion-cache.js";
import { originName } from "./entry-name.js";
import { selectTensors, type Tensors } from "./tensor-shapes.js";
import { WEIGHTS_FILE, type WeightLayout } from "./weight-layout.js";
import { comparingWith, type WeightSink, writeWeights, writingTo } from "./weight-writer.js";
import { type Precision, WeightedGraph } from "./weighted-graph.js";

export interface ConvertOptions {
  precision: Precision;
  onProgress?: ProgressListener | undefined;
  /** Told of a cached conversion that is damaged, or that cannot be checked. */
  warn?: ((message: string) => void) | undefined;
}

/** How to make one graph from a checkpoint. */
export interface GraphRecipe {
  /** Tells apart the graphs of one checkpoint, such as "text" and "vision". */
  part: string;
  /** As JSON, all that shapes the graph besides the weights and the precision. */
  settings: unknown;
  /** The paths of any weights that `rename` adds from outside the checkpoint's main files. */
  otherFiles?: readonly string[];
  /** Fills an empty graph and serializes it. The tensors that it adds are those that the checkpoint must hold. */
  build(graph: WeightedGraph): Uint8Array;
  /** The checkpoint's tensors, under the names that `build` uses. */
  rename(stored: Tensors): Tensors | Promise<Tensors>;
  /** Whether the checkpoint may hold this tensor although the graph does not use it. */
  mayIgnore(name: string): boolean;
}

export interface ConvertedGraph {
  graphPath: string;
  /** Equal wherever the weights that were read, the settings and the precision are equal, and only there. */
  fingerprint: string;
}

/** Converts into the cache. If the cache has the result already, the checkpoint's weights are not opened. */
export async function convertGraph(
  checkpoint: Checkpoint,
  recipe: GraphRecipe,
  options: ConvertOptions,
): Promise<ConvertedGraph> {
  const files = await weightFiles(checkpoint.directory);
  try {
    const name = await entryName(checkpoint, recipe.part, options.precision);
    const source = await sourceOf(checkpoint, files, recipe);
    const converter = new GraphConverter(checkpoint, files, recipe, options);
    const { directory, fingerprint } = await cachedConversion(name, source, converter);
    return { graphPath: join(directory, graphFile(fingerprint)), fingerprint };
  } catch (cause) {
    throw cannotConvert(checkpoint, cause);
  }
}

/** The fingerprint that a conversion would have, and the tensors that it would read. Only the fingerprint is cached. */
export async function identifyGraph(
  checkpoint: Checkpoint,
  recipe: GraphRecipe,
  options: ConvertOptions,
): Promise<{ fingerprint: string; tensors: Tensors }> {
  const files = await weightFiles(checkpoint.directory);
  try {
    const name = await entryName(checkpoint, recipe.part, options.precision);
    const converter = new GraphConverter(checkpoint, files, recipe, options);
    const plan = await converter.plan();
    const { fingerprint } = await cachedConversion(name, await sourceOf(checkpoint, files, recipe), {
      model: converter.model,
      build: () => converter.convert(plan, undefined, `Reading the weights of ${checkpoint.name}`),
      matches: async () => false,
      warn: (message) => converter.warn(message),
    });
    return { fingerprint, tensors: plan.tensors };
  } catch (cause) {
    throw cannotConvert(checkpoint, cause);
  }
}

/** Whether the cache has what this recipe made of the checkpoint as it is now. */
export async function isConverted(
  checkpoint: Checkpoint,
  files: readonly string[],
  recipe: GraphRecipe,
  precision: Precision,
): Promise<boolean> {
  return isMadeFrom(await entryName(checkpoint, recipe.part, precision), await sourceOf(checkpoint, files, recipe));
}

async function sourceOf(checkpoint: Checkpoint, files: readonly string[], recipe: GraphRecipe): Promise<string> {
  const { settings, otherFiles = [] } = recipe;
  return hash([settings, await Promise.all([...files, ...otherFiles].map((file) => fileStamp(file, checkpoint)))]);
}

/** The room that a conversion will take. It is none if the cache has an entry, which is likely to be reused. */
export async function pendingConversion(checkpoint: Checkpoint, part: string, graph: WeightedGraph): Promise<DiskUse> {
  const isCached = await hasEntry(await entryName(checkpoint, part, graph.precision));
  return diskUse(`to convert ${checkpoint.name} to ${graph.precision}`, isCached ? 0 : graph.layout.byteLength);
}

export function diskUse(purpose: string, bytes: number): DiskUse {
  return { folder: entriesFolder(), bytes, purpose, advice: "set STATOR_CACHE to a folder on another disk" };
}

export function cannotConvert({ name }: Checkpoint, cause: unknown): StatorError {
  const code = cause instanceof StatorError ? cause.code : Code.Internal;
  const field = cause instanceof StatorError ? cause.field : undefined;
  return new StatorError(code, `cannot convert ${name}: ${messageOf(cause)}`, { field, cause });
}

interface Plan {
  graph: Uint8Array;
  layout: WeightLayout;
  tensors: Tensors;
}

class GraphConverter implements Converter {
  constructor(
    private readonly checkpoint: Checkpoint,
    private readonly files: readonly string[],
    private readonly recipe: GraphRecipe,
    private readonly options: ConvertOptions,
  ) {}

  get model(): string {
    const { name, directory, revision } = this.checkpoint;
    return revision === undefined ? directory : name;
  }

  async build(directory: string): Promise<string> {
    const plan = await this.plan();
    await requireDisk([diskUse("for the converted weights", plan.layout.byteLength)]);
    const file = await open(join(directory, WEIGHTS_FILE), "w");
    const task = `Converting ${this.checkpoint.name} to ${this.options.precision}`;
    const fingerprint = await this.convert(plan, writingTo(file), task).finally(() => file.close());
    await writeFile(join(directory, graphFile(fingerprint)), plan.graph);
    return fingerprint;
  }

  async matches({ directory, fingerprint }: CacheEntry): Promise<boolean> {
    const plan = await this.plan();
    const file = await open(join(directory, WEIGHTS_FILE));
    let isSame = true;
    const sink = comparingWith(file, () => {
      isSame = false;
    });
    const task = `Checking the converted weights of ${this.checkpoint.name}`;
    const given = await this.convert(plan, sink, task).finally(() => file.close());
    if (given !== fingerprint) {
      // If the weights agree, it is the manifest's fingerprint that is wrong.
      if (isSame) return false;
      throw new StatorError(Code.DataLoss, "its checkpoint has changed since it was converted");
    }
    return isSame && (await readFile(join(directory, graphFile(fingerprint)))).equals(plan.graph);
  }

  warn(message: string): void {
    this.options.warn?.(message);
  }

  async plan(): Promise<Plan> {
    const { recipe } = this;
    const stored = await recipe.rename(await listTensors(this.files));
    const builder = new WeightedGraph(this.options.precision);
    const graph = recipe.build(builder);
    return { graph, layout: builder.layout, tensors: selectTensors(stored, builder.layout, recipe.mayIgnore) };
  }

  /** Gives the fingerprint. */
  async convert({ layout, tensors }: Plan, sink: WeightSink | undefined, task: string): Promise<string> {
    const { precision, onProgress } = this.options;
    const total = [...tensors.values()].reduce((sum, tensor) => sum + tensor.byteLength, 0);
    let done = 0;
    const digest = await writeWeights(sink, layout, tensors, (bytes) => {
      done += bytes;
      // The scales of a matrix in MXFP4 are read with it, and are not in the total.
      onProgress?.({ task, done: Math.min(done, total), total });
    });
    return hash([FORMAT_VERSION, precision, this.recipe.settings, digest]);
  }
}

/** The name changes with the weights, so a path from before the checkpoint was edited cannot load the new ones. */
function graphFile(fingerprint: string): string {
  return `${fingerprint}.onnx`;
}

/** One entry per folder, part and precision: converting an edited folder replaces the entry, and the cache does not grow. */
async function entryName(checkpoint: Checkpoint, part: string, precision: Precision): Promise<string> {
  const directory = await realpath(checkpoint.directory);
  return `${originName(directory, checkpoint.revision === undefined ? directory : checkpoint.name)}-${part}-${precision}`;
}

/** Changes whenever the file does. */
async function fileStamp(path: string, checkpoint: Checkpoint): Promise<string> {
  const { size, mtimeNs, ctimeNs } = await stat(path, { bigint: true });
  // A hub commit fixes the content, and leaving times out keeps a cache valid when it is copied into an image.
  // In a folder the change time catches tools that preserve the modification time.
  return `${basename(path)} ${size} ${checkpoint.revision ?? `${mtimeNs} ${ctimeNs}`}`;
}

export function hash(value: unknown): string {
  return createHash("sha256").update(JSON.stringify(value)).digest("hex").slice(0, 32);
}
