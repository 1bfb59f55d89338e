// Reads what a checkpoint computes, as sentence-transformers would, and refuses by name what we would get wrong.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { invalid } from "../common/stator-error.js";
import { parseDecoder } from "../model/architecture.js";
import { Config, parseConfigFile, unsupported } from "../model/config-fields.js";
import { type DecoderSpec, linear } from "../model/decoder-spec.js";
import { MODULES_FILE, PROMPTS_FILE, readModules } from "../model/sentence-modules.js";
import { openEncoder } from "../tokenizer/load-tokenizer.js";
import { readTextFiles } from "../tokenizer/text-files.js";
import { readTokenizerConfig } from "../tokenizer/tokenizer-config.js";
import type { EmbeddingKind } from "./embedder.js";
import { type EncoderSpec, longestInput, parseEncoderSizes } from "./encoders/parts.js";
import { ENCODERS } from "./encoders/table.js";
import { dimensionsOf, type HeadSpec, parseActivation, pooledBy, readHead } from "./head-spec.js";
import { parseOptionalFile, readTextSpec, type TextSpec } from "./text-spec.js";

const TASKS: Record<EmbeddingKind, string> = { embeddings: "embed", rerank: "rerank" };

/** The language models that are used to embed or rerank. */
const DECODERS = ["llama", "qwen2", "qwen3"];

export type BodySpec = { encoder: EncoderSpec; prefix: string } | { decoder: DecoderSpec };

export interface EmbeddingSpec {
  kind: EmbeddingKind;
  body: BodySpec;
  head: HeadSpec;
  text: TextSpec;
  dimensions: number;
}

export async function readKind(directory: string): Promise<EmbeddingKind | undefined> {
  const config = await parseConfigFile(directory, "config.json", (config) => config);
  if (hasModules(directory)) {
    const type = await parseOptionalFile(directory, PROMPTS_FILE, ({ values }) => values.model_type);
    return type === "CrossEncoder" ? "rerank" : "embeddings";
  }
  if (isClassifier(config)) return "rerank";
  // An encoder of another family gets the refusal that lists the encoders, not the one that lists chat models.
  return ENCODERS.has(String(config.values.model_type)) || classOf(config).endsWith("ForMaskedLM")
    ? "embeddings"
    : undefined;
}

/** `wanted` decides only where the files do not. */
export async function readEmbeddingSpec(directory: string, wanted?: EmbeddingKind): Promise<EmbeddingSpec> {
  const kind = (await readKind(directory)) ?? wanted;
  if (kind === undefined) throw invalid("--task", 'must be "embed" or "rerank" for a language model', wanted);
  if (wanted !== undefined && wanted !== kind)
    throw invalid("--task", `must be "${TASKS[kind]}" for this model`, TASKS[wanted]);

  const [config, body] = await parseConfigFile(
    directory,
    "config.json",
    (config) => [config, parseBody(config)] as const,
  );
  const [transformer, ...modules] = hasModules(directory) ? await readModules(directory) : [];
  if (transformer && (transformer.type !== "Transformer" || transformer.path !== "")) {
    throw unsupported(MODULES_FILE, transformer, "the first module must be a Transformer in the model's own folder");
  }
  const head =
    modules.length > 0 ? await readHead(directory, modules) : await impliedHead(directory, kind, config, body);
  if (head.answer && "encoder" in body) throw unsupported(MODULES_FILE, "LogitScore", "it needs a language model");
  await parseOptionalFile(directory, PROMPTS_FILE, (settings) => addLastStep(head, kind, settings, config));

  const dimensions = dimensionsOf(head, sizesOf(body).hiddenSize);
  if (kind === "rerank" && dimensions !== 1) throw invalid(MODULES_FILE, "must end in one score", dimensions);
  const longest = "encoder" in body ? longestInput(body.encoder) : body.decoder.architecture.contextLength;
  return { kind, body, head, text: await readTextSpec(directory, longest), dimensions };
}

export function sizesOf(body: BodySpec): Record<"vocabSize" | "hiddenSize" | "intermediateSize" | "heads", number> {
  return "encoder" in body ? body.encoder.sizes : body.decoder.architecture;
}

const hasModules = (directory: string): boolean => existsSync(join(directory, MODULES_FILE));
const classOf = ({ values }: Config): string => String([values.architectures].flat()[0]);
const isClassifier = (config: Config): boolean => classOf(config).endsWith("ForSequenceClassification");

function parseBody(config: Config): BodySpec {
  // `auto_map` names code of the checkpoint's own, which may compute anything.
  config.requireNeutral({ auto_map: null, quantization_config: null });
  if (isClassifier(config)) {
    const labels = config.values.id2label
      ? Object.keys(config.values.id2label).length
      : (config.values.num_labels ?? 2);
    if (labels !== 1) throw unsupported("num_labels", labels, "a reranker must give one score");
  }
  const family = ENCODERS.get(config.choice("model_type", [...ENCODERS.keys(), ...DECODERS]));
  if (family) return { encoder: family.describe(parseEncoderSizes(config), config), prefix: family.prefix };
  // The class says which head the model has. The layers follow from `model_type` alone.
  return { decoder: parseDecoder(new Config({ ...config.values, architectures: null })) };
}

/** The head of a checkpoint that lists no modules after its transformer. */
async function impliedHead(directory: string, kind: EmbeddingKind, config: Config, body: BodySpec): Promise<HeadSpec> {
  if (kind === "embeddings") return pooledBy(classOf(config).endsWith("ForCausalLM") ? "lasttoken" : "mean");
  if ("encoder" in body) {
    const [hidden, score] = body.encoder.classifier;
    const tanh = { type: "activation", operator: "Tanh" } as const;
    return pooledBy("cls", { type: "dense", linear: hidden }, tanh, { type: "dense", linear: score });
  }
  if (isClassifier(config)) {
    return pooledBy("lasttoken", { type: "dense", linear: linear("score", 1, sizesOf(body).hiddenSize, false) });
  }
  const files = await readTextFiles(directory);
  const { encoder } = openEncoder(files, readTokenizerConfig(files));
  const idOf = (word: string): number => {
    const id = encoder.tokenToId(word);
    if (id === null) throw unsupported("--task", TASKS[kind], `the model's vocabulary has no token "${word}"`);
    return id;
  };
  return { ...pooledBy("lasttoken"), answer: { yes: idOf("yes"), no: idOf("no") } };
}

/** A reranker's activation, which three versions of the library keep in three places, or an embedder's shorter length. */
function addLastStep({ steps }: HeadSpec, kind: EmbeddingKind, settings: Config, config: Config): void {
  settings.choice("model_type", ["SentenceTransformer", "CrossEncoder"], "SentenceTransformer");
  if (kind === "rerank") {
    const operator =
      parseActivation(settings, "activation_fn") ??
      config.section("sentence_transformers", (section) => parseActivation(section, "activation_fn")) ??
      parseActivation(config, "sbert_ce_default_activation_function") ??
      "Sigmoid";
    steps.push({ type: "activation", operator });
  } else if (settings.values.truncate_dim != null) {
    steps.push({ type: "shorten", dimensions: settings.size("truncate_dim") });
  }
}
