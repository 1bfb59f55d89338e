import { z } from "zod";
import { MAX_SALT_LENGTH } from "../../request/request-limits.js";
import type { FieldNames } from "../field-names.js";
import { jsonObject, REASONING_EFFORTS } from "../field-types.js";
import { valueAt } from "../parameters.js";
import { MAX_CHOICES } from "./common-fields.js";

type Body = Record<string, unknown>;

/** A body in Stator's own names. */
export interface Translation {
  body: Body;
  /** For the chat template, beneath those of `reasoning_effort` and `chat_template_kwargs`. */
  variables: Body;
  /** What the client called each field that was renamed. */
  names: FieldNames;
  /** The fields that would change the answer on another server, and have no effect here. */
  ignored: string[];
}

/** `reads` gives the value for `field`. Stator's own name wins over an alias, unless that `overrides` it. */
type Alias = [path: string, field: string, reads: z.ZodType, overrides?: "overrides"];

const tokenLimit = z.int().min(-2).refine(Boolean);
const sets = (when: unknown, value: unknown) => (given: unknown) => (given === when ? value : undefined);

const ALIASES: Alias[] = [
  // llama-server
  ["n_predict", "max_completion_tokens", tokenLimit, "overrides"],
  ["n_cmpl", "n", z.int().min(1).max(MAX_CHOICES)],
  ["repeat_penalty", "repetition_penalty", z.unknown()],
  ["repeat_last_n", "repetition_penalty", z.literal([0, -1]).transform(sets(0, 1)), "overrides"],
  // Dynamo
  ["nvext.ignore_eos", "ignore_eos", z.boolean()],
  ["nvext.greed_sampling", "temperature", z.boolean().transform(sets(true, 0)), "overrides"],
  ["nvext.top_k", "top_k", z.int().min(-1)],
  ["nvext.repetition_penalty", "repetition_penalty", z.number().min(0.01).max(10)],
  ["nvext.cache_salt", "cache_salt", z.string().max(MAX_SALT_LENGTH)],
  // OpenRouter and Mistral
  ["reasoning.exclude", "include_reasoning", z.boolean().transform((isExcluded) => !isExcluded)],
  ["random_seed", "seed", z.int()],
];

const thinking = z.boolean().transform((isOn) => ({ enable_thinking: isOn }));
const effort = z.enum(REASONING_EFFORTS).transform((level) => ({
  reasoning_effort: level,
  enable_thinking: level !== "none",
}));

/** Fields that stand for template variables. A later one wins. */
const VARIABLES: Record<string, z.ZodType<Body>> = {
  think: z.union([thinking, effort]),
  enable_thinking: thinking,
  "thinking.type": z
    .enum(["enabled", "adaptive", "disabled"])
    .transform((type) => type !== "disabled")
    .pipe(thinking),
  "reasoning.effort": effort,
  "reasoning.enabled": thinking,
  chat_template_args: jsonObject,
};

/** An alias whose value makes no sense is listed as ignored, since the request is still a valid one of OpenAI's. */
export function translate(given: Body): Translation {
  const translation: Translation = { body: { ...given }, variables: {}, names: {}, ignored: [] };
  const { body, names, ignored } = translation;
  const read = <Value>(path: string, schema: z.ZodType<Value>): Value | undefined => {
    const value = valueAt(given, path);
    if (value == null) return undefined;
    const { success, data } = schema.safeParse(value);
    if (!success) ignored.push(path);
    return data;
  };
  for (const [path, field, reads, overrides] of ALIASES) {
    const value = read(path, reads);
    if (value === undefined || (body[field] != null && !overrides)) continue;
    body[field] = value;
    names[field] = path;
  }
  for (const [path, reads] of Object.entries(VARIABLES)) {
    const variables = read(path, reads);
    if (variables) translation.variables = { ...translation.variables, ...variables };
  }
  return translation;
}
