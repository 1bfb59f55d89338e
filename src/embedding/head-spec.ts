// What follows the transformer: pooling, then steps on the pooled vector.
import { join } from "node:path";
import { invalid } from "../common/stator-error.js";
import { type Config, parseConfigFile, unsupported } from "../model/config-fields.js";
import { type Linear, linear } from "../model/decoder-spec.js";
import { MODULES_FILE, type SentenceModule } from "../model/sentence-modules.js";

/** Each mode with the flag that older files set for it, in the order in which their results are joined. */
const POOLING_FLAGS = {
  cls: "pooling_mode_cls_token",
  max: "pooling_mode_max_tokens",
  mean: "pooling_mode_mean_tokens",
  mean_sqrt_len_tokens: "pooling_mode_mean_sqrt_len_tokens",
  weightedmean: "pooling_mode_weightedmean_tokens",
  lasttoken: "pooling_mode_lasttoken",
};
export type PoolingMode = keyof typeof POOLING_FLAGS;
const POOLING_MODES = Object.keys(POOLING_FLAGS) as PoolingMode[];

/** PyTorch's classes, and the ONNX operators that compute the same. */
const ACTIVATIONS = { Identity: "Identity", Tanh: "Tanh", Sigmoid: "Sigmoid", ReLU: "Relu", GELU: "Gelu" } as const;
export type Activation = (typeof ACTIVATIONS)[keyof typeof ACTIVATIONS];

export type Step =
  /** `folder` holds the weights, if the checkpoint's main files do not. */
  | { type: "dense"; linear: Linear; folder?: string }
  | { type: "activation"; operator: Activation }
  | { type: "normalize" }
  | { type: "shorten"; dimensions: number };

export interface HeadSpec {
  pooling: PoolingMode[];
  poolsPrompt: boolean;
  /** For a language model that reranks: the score is the logit of `yes`, less that of `no`. */
  answer?: { yes: number; no: number | undefined };
  steps: Step[];
}

/** The head that the modules after the transformer describe. */
export async function readHead(directory: string, modules: readonly SentenceModule[]): Promise<HeadSpec> {
  const parse = <T>({ path }: SentenceModule, parser: (config: Config) => T): Promise<T> =>
    parseConfigFile(directory, join(path, "config.json"), parser);
  const [first, ...rest] = modules;
  if (first?.type !== "Pooling" && first?.type !== "LogitScore") {
    throw unsupported(MODULES_FILE, first?.type, "Pooling or LogitScore must follow the Transformer");
  }
  const head = await parse(first, first.type === "Pooling" ? parsePooling : parseLogitScore);
  for (const module of rest) {
    if (module.type === "Dense") head.steps.push(...(await parse(module, (config) => parseDense(config, module.path))));
    else if (module.type === "Normalize") head.steps.push({ type: "normalize" });
    else if (module.type !== "Dropout") {
      throw unsupported(MODULES_FILE, module.type, `only Dense, Normalize and Dropout may follow ${first.type}`);
    }
  }
  return head;
}

export function pooledBy(mode: PoolingMode, ...steps: Step[]): HeadSpec {
  return { pooling: [mode], poolsPrompt: true, steps };
}

/** The length of the result. Refuses a step that does not fit the one before it. */
export function dimensionsOf({ pooling, answer, steps }: HeadSpec, hiddenSize: number): number {
  let width = answer ? 1 : pooling.length * hiddenSize;
  for (const step of steps) {
    if (step.type === "shorten") width = Math.min(width, step.dimensions);
    if (step.type !== "dense") continue;
    const [outputs, inputs] = step.linear.weight.shape;
    if (inputs !== width) throw invalid(`in_features of ${step.folder}`, `must be ${width}`, inputs);
    width = outputs!;
  }
  return width;
}

/** Reads a field that names a PyTorch class, such as `torch.nn.modules.activation.Tanh`. */
export function parseActivation(config: Config, field: string): Activation | undefined {
  const value = config.values[field];
  if (value == null) return undefined;
  const name = /^torch\.nn\.(?:\w+\.)*(\w+)$/.exec(String(value))?.[1] ?? "";
  if (Object.hasOwn(ACTIVATIONS, name)) return ACTIVATIONS[name as keyof typeof ACTIVATIONS];
  throw unsupported(field, value, `it must be one of torch.nn's ${Object.keys(ACTIVATIONS).join(", ")}`);
}

function parsePooling(config: Config): HeadSpec {
  const named = config.values.pooling_mode ?? POOLING_MODES.filter((mode) => config.flag(POOLING_FLAGS[mode]));
  const pooling = [named].flat().map((mode) => {
    if (POOLING_MODES.includes(mode as PoolingMode)) return mode as PoolingMode;
    throw unsupported("pooling_mode", mode, `it must be one of ${POOLING_MODES.join(", ")}`);
  });
  return {
    pooling: pooling.length > 0 ? pooling : ["mean"],
    poolsPrompt: config.flag("include_prompt", true),
    steps: [],
  };
}

function parseLogitScore(config: Config): HeadSpec {
  const no = config.values.false_token_id == null ? undefined : config.size("false_token_id");
  return { ...pooledBy("lasttoken"), answer: { yes: config.size("true_token_id"), no } };
}

function parseDense(config: Config, folder: string): Step[] {
  config.requireNeutral({ use_residual: false, module_input_name: "sentence_embedding" });
  config.choice("module_output_name", ["sentence_embedding", "scores"], "sentence_embedding");
  const [outputs, inputs] = [config.size("out_features"), config.size("in_features")];
  return [
    { type: "dense", linear: linear(`${folder}/linear`, outputs, inputs, config.flag("bias", true)), folder },
    { type: "activation", operator: parseActivation(config, "activation_function") ?? "Tanh" },
  ];
}
