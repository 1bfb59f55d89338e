// adapter_config.json, as PEFT's `LoraConfig` writes it.
import { runInNewContext } from "node:vm";
import { z } from "zod";
import { parseWith } from "../../common/parse-with.js";
import { Code, invalid, orFail, unsupported } from "../../common/stator-error.js";

const MATCH_TIMEOUT_MS = 2000;
const modules = z.union([z.string(), z.array(z.string())]).nullish();
const configSchema = z.object({
  r: z.int().min(1).default(8),
  lora_alpha: z.number().default(8),
  use_rslora: z.boolean().nullish(),
  target_modules: modules,
  exclude_modules: modules,
  layers_to_transform: z.union([z.int(), z.array(z.int())]).nullish(),
  layers_pattern: modules,
  rank_pattern: z.record(z.string(), z.int().min(1)).nullish(),
  alpha_pattern: z.record(z.string(), z.number()).nullish(),
});
export type PeftConfig = z.infer<typeof configSchema>;

/** The values that leave the result a plain LoRA's. The other ways to initialize also rewrite the base's weights. */
const ALLOWED: Record<string, unknown[]> = {
  task_type: ["CAUSAL_LM"],
  bias: ["none"],
  init_lora_weights: [true, false, "gaussian", "eva", "orthogonal"],
};
/** These matter only in training, or only for modules that are refused by their tensors. */
const HARMLESS = ["auto_mapping", "inference_mode", "fan_in_fan_out", "eva_config", "runtime_config"];

export interface ModuleSettings {
  rank: number;
  /** The factor on the product of the two matrices. */
  scale: number;
}

/** Refuses each variant by its key. PEFT turns one on with a flag or a section, so even those to come are refused. */
export function parsePeftConfig(json: Record<string, unknown>): PeftConfig {
  if (json.peft_type !== "LORA") throw invalid("peft_type", 'must be "LORA"', json.peft_type);
  for (const [key, value] of Object.entries(json)) {
    if (value === null || Object.hasOwn(configSchema.shape, key) || HARMLESS.includes(key)) continue;
    const isOn = value === true || (typeof value === "object" && Object.keys(value).length > 0);
    if (Object.hasOwn(ALLOWED, key) ? !ALLOWED[key]!.includes(value) : isOn) throw unsupported(key, value);
  }
  return parseWith(configSchema, json, "the config");
}

/** The settings of each of these modules, or undefined for one that the config does not target. */
export function settingsOf(config: PeftConfig, names: readonly string[]): (ModuleSettings | undefined)[] {
  const find = (): (ModuleSettings | undefined)[] =>
    names.map((name) => {
      if (!isTargeted(config, name)) return undefined;
      const rank = patternValue(config.rank_pattern, name) ?? config.r;
      const alpha = patternValue(config.alpha_pattern, name) ?? config.lora_alpha;
      return { rank, scale: alpha / (config.use_rslora ? Math.sqrt(rank) : rank) };
    });
  // A pattern that backtracks without end must not stop a running worker.
  return orFail(Code.InvalidArgument, "its config's patterns cannot be matched", () =>
    runInNewContext("find()", { find }, { timeout: MATCH_TIMEOUT_MS }),
  );
}

function isTargeted(config: PeftConfig, name: string): boolean {
  const { target_modules: targets, exclude_modules: excluded } = config;
  if (excluded && isAmong(excluded, name)) return false;
  if (!targets || targets === "all-linear") return true;
  if (typeof targets === "string" || targets.includes(name)) return isAmong(targets, name);
  const layers = [config.layers_to_transform ?? []].flat();
  return isAmong(targets, name) && (layers.length === 0 || layers.includes(layerOf(config, name)));
}

/** A string is a regular expression for the whole name, and a list has the ends of names. */
function isAmong(given: string | string[], name: string): boolean {
  if (typeof given === "string") return new RegExp(`^(?:${given})$`).test(name);
  return given.some((end) => name === end || name.endsWith(`.${end}`));
}

function layerOf({ layers_pattern: given }: PeftConfig, name: string): number {
  const lists = given?.length ? [given].flat() : ["[^.]*"];
  const found = lists.map((list) => new RegExp(`(?:^|\\.)(?:${list})\\.(?<layer>\\d+)\\.`).exec(name)).find(Boolean);
  return Number(found?.groups?.layer);
}

/** The first key that matches the end of the name wins. */
function patternValue(patterns: Record<string, number> | null | undefined, name: string): number | undefined {
  return Object.entries(patterns ?? {}).find(([key]) => new RegExp(`^(?:.*\\.)?(?:${key})$`).test(name))?.[1];
}
