import { splitPairs } from "../common/comma-list.js";
import { quote } from "../common/stator-error.js";
import type { GenerationConfig } from "../model/generation-config.js";
import { SAMPLING_RANGES } from "../request/sampling-rules.js";

type SamplingDefaults = GenerationConfig["sampling"];

/** By their names in a request and in generation_config.json. */
const PARAMETERS = new Map<string, { field: keyof SamplingDefaults; range: readonly [number, number] }>([
  ["temperature", { field: "temperature", range: SAMPLING_RANGES.temperature }],
  ["top_k", { field: "topK", range: [0, 2 ** 31 - 1] }],
  ["top_p", { field: "topP", range: SAMPLING_RANGES.top_p }],
  ["min_p", { field: "minP", range: SAMPLING_RANGES.min_p }],
  ["repetition_penalty", { field: "repetitionPenalty", range: SAMPLING_RANGES.repetition_penalty }],
]);

export const SAMPLING_DEFAULT_NAMES = [...PARAMETERS.keys()].join(", ");

/** Reads "temperature=0.7,top_k=20". Check it with `faultInSamplingDefaults` first. */
export function parseSamplingDefaults(list = ""): SamplingDefaults {
  return Object.fromEntries(pairsOf(list).map(([name, value]) => [PARAMETERS.get(name)!.field, value]));
}

/** The rule that a list breaks, if any. */
export function faultInSamplingDefaults(list: string): string | undefined {
  const pairs = pairsOf(list);
  for (const [index, [name, value]] of pairs.entries()) {
    const parameter = PARAMETERS.get(name);
    if (!parameter) return `must name only ${SAMPLING_DEFAULT_NAMES}`;
    if (Number.isNaN(value)) return "must be NAME=NUMBER, such as temperature=0.7";
    const [least, most] = parameter.range;
    if (value < least || value > most) return `must have a ${name} from ${least} to ${most}`;
    if (name === "top_k" && !Number.isInteger(value)) return "must have a whole top_k";
    if (pairs.findIndex(([other]) => other === name) < index) return `must give ${quote(name)} only once`;
  }
  return undefined;
}

function pairsOf(list: string): [name: string, value: number][] {
  // A mesh file's other keys have hyphens, so people write them here too.
  return splitPairs(list).map(([name, value]) => [name.replaceAll("-", "_"), Number(value || Number.NaN)]);
}
