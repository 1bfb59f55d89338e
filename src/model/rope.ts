// Reads how a config places tokens by rotation, and how it stretches that over a longer context.
import { isJsonObject } from "../common/json.js";
import { invalid } from "../common/stator-error.js";
import { type Config, unsupported } from "./config-fields.js";
import type { Rope } from "./decoder-spec.js";

/** ONNX Runtime's attention rotates dimensions only in multiples of this. */
export const ROTATED_MULTIPLE = 16;
const SHARE = "partial_rotary_factor";
const ORIGINAL = "original_max_position_embeddings";
const COMMON_KEYS = ["rope_type", "type", "rope_theta", SHARE];

export interface RopeContext {
  headSize: number;
  contextLength: number;
  /** The options that the family computes with, besides the common ones. */
  reads?: readonly string[] | undefined;
}

/** What a rope's section takes from the rest of the config. */
interface Outer extends RopeContext {
  theta: number;
  share: number;
  /** Phi keeps it outside the section, and there it wins. */
  originalContextLength: number | undefined;
}

interface Sizes extends RopeContext {
  dimensions: number;
  originalContextLength: number;
}

/** By `rope_type`. */
const SCALINGS = {
  default: { keys: [], read: () => ({}) },
  linear: { keys: ["factor"], read: (rope) => ({ linear: { factor: rope.positive("factor") } }) },
  proportional: { keys: ["factor"], read: readProportional },
  llama3: { keys: ["factor", "low_freq_factor", "high_freq_factor", ORIGINAL], read: readLlama3 },
  yarn: {
    keys: ["factor", "beta_fast", "beta_slow", "truncate", "attention_factor", "mscale", "mscale_all_dim", ORIGINAL],
    read: readYarn,
  },
  longrope: { keys: ["factor", "short_factor", "long_factor", "attention_factor", ORIGINAL], read: readLongRope },
} satisfies Record<string, { keys: string[]; read(rope: Config, sizes: Sizes): Omit<Rope, "theta"> }>;

/** `transformers` 4 writes `rope_theta` and `rope_scaling`; version 5 writes both into `rope_parameters`. */
export function parseRope(config: Config, context: RopeContext): Rope {
  const field = config.values.rope_scaling == null ? "rope_parameters" : "rope_scaling";
  const outer = outerOf(config, "rope_theta", context);
  const { rope_theta: theta, rope_parameters: parameters } = config.values;
  // Users add `rope_scaling` to a newer config for a longer context. `transformers` then loses the theta, and so would this.
  if (field === "rope_scaling" && theta == null && isJsonObject(parameters) && parameters.rope_theta != null)
    throw unsupported(field, config.values[field], "put its keys in rope_parameters, which has the theta");
  return config.section(field, (section) => parseSection(section, outer));
}

/** For a family whose layers with a window have a rope of their own. */
export function parseLayerRope(config: Config, isWindowed: boolean, context: RopeContext): Rope {
  if (!isWindowed && config.values.rope_scaling != null) return parseRope(config, context);
  const outer = outerOf(config, isWindowed ? "rope_local_base_freq" : "rope_theta", context);
  return config.section("rope_parameters", (ropes) => {
    ropes.requireOnly(["sliding_attention", "full_attention"]);
    return ropes.section(isWindowed ? "sliding_attention" : "full_attention", (section) =>
      parseSection(section, outer),
    );
  });
}

function outerOf(config: Config, thetaField: string, context: RopeContext): Outer {
  return {
    ...context,
    theta: config.positive(thetaField, 10_000),
    share: config.positive(SHARE, 1),
    originalContextLength: config.values[ORIGINAL] == null ? undefined : config.size(ORIGINAL),
  };
}

function parseSection(section: Config, outer: Outer): Rope {
  const { headSize, contextLength, reads = [] } = outer;
  // The first Phi-3 checkpoints call LongRoPE "su" or "yarn".
  const named = section.values.long_factor ? "longrope" : section.values.type;
  const rope = section.withDefaults({ rope_type: named });
  const type = rope.choice("rope_type", Object.keys(SCALINGS) as (keyof typeof SCALINGS)[], "default");
  const { keys, read } = SCALINGS[type];
  rope.requireOnly([...COMMON_KEYS, ...keys, ...reads]);

  const share = type === "proportional" ? 1 : rope.positive(SHARE, outer.share);
  if (share !== 1 && !reads.includes(SHARE)) throw unsupported(SHARE, share, "it must be 1");
  const dimensions = Math.floor(headSize * share);
  if (share > 1 || dimensions === 0 || dimensions % ROTATED_MULTIPLE !== 0) {
    throw unsupported(
      SHARE,
      share,
      `it must leave a multiple of ${ROTATED_MULTIPLE} of a head's ${headSize} dimensions`,
    );
  }
  const originalContextLength = outer.originalContextLength ?? rope.size(ORIGINAL, contextLength);
  return {
    theta: rope.positive("rope_theta", outer.theta),
    ...read(rope, { headSize, contextLength, dimensions, originalContextLength }),
    ...(dimensions < headSize && { dimensions }),
  };
}

function readProportional(rope: Config, { headSize }: Sizes): Omit<Rope, "theta"> {
  const turningPairs = Math.floor((rope.positive(SHARE, 1) * headSize) / 2);
  return { turningPairs, linear: { factor: rope.positive("factor", 1) } };
}

function readLlama3(rope: Config, { originalContextLength }: Sizes): Omit<Rope, "theta"> {
  const lowFrequencyFactor = rope.positive("low_freq_factor");
  const highFrequencyFactor = rope.positive("high_freq_factor");
  if (highFrequencyFactor < lowFrequencyFactor) {
    throw invalid("high_freq_factor", `must be at least ${lowFrequencyFactor}`, highFrequencyFactor);
  }
  return {
    llama3: { factor: rope.positive("factor"), lowFrequencyFactor, highFrequencyFactor, originalContextLength },
  };
}

function readYarn(rope: Config, { contextLength, originalContextLength }: Sizes): Omit<Rope, "theta"> {
  const factor = rope.positive("factor", contextLength / originalContextLength);
  const gain = (weight: number): number => 1 + 0.1 * weight * Math.log(Math.max(factor, 1));
  const [own, common] = [rope.optional("mscale"), rope.optional("mscale_all_dim")];
  const [betaFast = 32, betaSlow = 1] = [rope.optional("beta_fast"), rope.optional("beta_slow")];
  return {
    yarn: { factor, originalContextLength, betaFast, betaSlow, truncate: rope.flag("truncate", true) },
    amplitude: rope.positive("attention_factor", own && common ? gain(own) / gain(common) : gain(1)),
  };
}

function readLongRope(rope: Config, { contextLength, originalContextLength, dimensions }: Sizes): Omit<Rope, "theta"> {
  const factorsOf = (field: string): number[] => {
    const factors = rope.list(field, dimensions / 2, (items, item) => items.positive(item));
    if (factors) return factors;
    throw invalid(field, `must be a list of ${dimensions / 2} items`, factors);
  };
  const factor = Math.max(rope.positive("factor", contextLength / originalContextLength), 1);
  return {
    longRope: { originalContextLength, shortFactors: factorsOf("short_factor"), longFactors: factorsOf("long_factor") },
    amplitude: rope.positive("attention_factor", Math.sqrt(1 + Math.log(factor) / Math.log(originalContextLength))),
  };
}
