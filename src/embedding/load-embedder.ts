import { invalid } from "../common/stator-error.js";
import { cannotConvert, convertGraph, hash, pendingConversion } from "../engine/onnx/convert/convert-graph.js";
import { bytesOf } from "../engine/onnx/convert/weight-layout.js";
import { WeightedGraph } from "../engine/onnx/convert/weighted-graph.js";
import type { Checkpoint } from "../model/checkpoint.js";
import { digestOf, readTextFiles } from "../tokenizer/text-files.js";
import { readTokenizerConfig } from "../tokenizer/tokenizer-config.js";
import type {
  Embedder,
  EmbedderFacts,
  EmbedderInput,
  EmbedderOptions,
  EmbedderSize,
  EmbeddingKind,
} from "./embedder.js";
import { type EmbeddingSpec, readEmbeddingSpec, readKind, sizesOf } from "./embedding-spec.js";
import { buildEmbeddingGraph } from "./graph/embedding-graph.js";
import { recipeOf } from "./graph/recipe.js";
import { inputTemplateOf } from "./input-template.js";
import { InputTokenizer } from "./input-tokenizer.js";
import { PASS_TOKENS, SessionPool, sessionCount } from "./session-pool.js";

/** A thread's own heap, and the runtime's. */
const SESSION_BYTES = 32 * 2 ** 20;

/** Undefined for a chat model. It needs no weights. */
export function embeddingKindOf({ directory }: Checkpoint): Promise<EmbeddingKind | undefined> {
  return readKind(directory);
}

/** What loading would take. It needs no weights, and refuses a model that Stator cannot run. */
export async function sizeEmbedder(checkpoint: Checkpoint, options: EmbedderOptions): Promise<EmbedderSize> {
  const spec = await readEmbeddingSpec(checkpoint.directory, options.kind);
  // A missing tokenizer or template is refused here, before any weights are downloaded.
  inputTemplateOf(spec, readTokenizerConfig(await readTextFiles(checkpoint.directory)));
  const { graph, sessions, weightBytes } = plan(checkpoint, spec, options);
  const { hiddenSize, intermediateSize } = sizesOf(spec.body);
  const passBytes = Math.max(PASS_TOKENS, spec.text.maxTokens) * 4 * (8 * hiddenSize + 5 * intermediateSize);
  return {
    memoryBytes: sessions * (weightBytes + passBytes + SESSION_BYTES),
    disk: await pendingConversion(checkpoint, spec.kind, graph),
  };
}

/** Makes the graph that `loadEmbedder` opens, unless the cache has it already. */
export async function convertEmbedder(
  checkpoint: Checkpoint,
  options: Omit<EmbedderOptions, "threads">,
): Promise<void> {
  const spec = await readEmbeddingSpec(checkpoint.directory, options.kind);
  await convertGraph(checkpoint, recipeOf(checkpoint.directory, spec), options);
}

export async function loadEmbedder(checkpoint: Checkpoint, options: EmbedderOptions): Promise<Embedder> {
  const files = await readTextFiles(checkpoint.directory);
  const spec = await readEmbeddingSpec(checkpoint.directory, options.kind);
  const tokenizer = await InputTokenizer.load(files, spec);
  const { graphPath, fingerprint } = await convertGraph(checkpoint, recipeOf(checkpoint.directory, spec), options);
  const facts: EmbedderFacts = {
    kind: spec.kind,
    dimensions: spec.dimensions,
    maxTokens: spec.text.maxTokens,
    vocabSize: sizesOf(spec.body).vocabSize,
    specialTokens: tokenizer.specialTokens,
    normalizes: spec.head.steps.at(-1)?.type === "normalize",
    prompts: new Map(Object.entries(spec.text.prompts)),
    defaultPromptName: spec.text.defaultPromptName,
    fingerprint: hash([fingerprint, spec.text, digestOf(files)]),
  };
  const { threads, spin = false } = options;
  const pool = await SessionPool.open(graphPath, plan(checkpoint, spec, options).sessions, { threads, spin });
  return {
    facts,
    tokenize: (text, tokenizeOptions) => tokenizer.tokenize(text, tokenizeOptions),
    async run(batch) {
      for (const input of batch) checkInput(input, facts);
      return pool.run(batch);
    },
    close: () => pool.close(),
  };
}

interface Plan {
  graph: WeightedGraph;
  /** What each session copies. The table of tokens stays in the mapped file. */
  weightBytes: number;
  sessions: number;
}

function plan(checkpoint: Checkpoint, spec: EmbeddingSpec, { precision, threads }: EmbedderOptions): Plan {
  const graph = new WeightedGraph(precision);
  try {
    buildEmbeddingGraph(graph, spec);
  } catch (cause) {
    throw cannotConvert(checkpoint, cause);
  }
  const { body } = spec;
  const tables = "encoder" in body ? [body.encoder.words] : [body.decoder.embedding, body.decoder.head];
  const copied = graph.layout.entries.filter(
    ({ tensors: [tensor] }) => !tables.includes(tensor!) && !("rows" in tensor!),
  );
  const weightBytes = copied.reduce((sum, { matrix }) => sum + bytesOf(matrix), 0);
  return { graph, weightBytes, sessions: sessionCount(threads, weightBytes) };
}

/** The runtime would count a negative id from the end of its table. */
function checkInput({ ids }: EmbedderInput, { maxTokens, vocabSize }: EmbedderFacts): void {
  if (ids.length < 1 || ids.length > maxTokens)
    throw invalid("input", `must have 1 to ${maxTokens} tokens`, ids.length);
  for (let index = 0; index < ids.length; index++) {
    const id = ids[index]!;
    if (!(id >= 0 && id < vocabSize)) throw invalid("input", `must have token ids from 0 to ${vocabSize - 1}`, id);
  }
}
