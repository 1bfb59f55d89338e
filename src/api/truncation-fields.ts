// The ways in which other servers' users ask for truncation.
import { z } from "zod";
import { Truncation } from "../gen/stator/v1/embed_pb.js";
import { toUint32 } from "./field-types.js";

const lowerCase = (value: unknown): unknown => (typeof value === "string" ? value.toLowerCase() : value);
/** The side that is cut off. */
const side = z.preprocess(lowerCase, z.enum(["left", "right"]).nullish());

export const truncationFields = z.object({
  /** TEI and Jina send a boolean, and Cohere a word. */
  truncate: z.preprocess(lowerCase, z.literal([true, false, "none", "start", "end"]).nullish()),
  /** Voyage's name, and Jina's for a rerank. */
  truncation: z.boolean().nullish(),
  /** vLLM's: so many tokens, or with -1 the model's limit. */
  truncate_prompt_tokens: z
    .int()
    .refine((count) => count === -1 || count > 0, "must be -1 or at least 1")
    .nullish(),
  truncation_side: side,
  truncation_direction: side,
});

/** `isImplied` says that another field asks for truncation, unless one of these forbids it. */
export function truncationOf(
  fields: z.output<typeof truncationFields>,
  isImplied = false,
): { truncation: Truncation; maxTokens: number } {
  const { truncate_prompt_tokens: count, truncation_side: ownSide, truncation_direction: direction } = fields;
  const asked = fields.truncate ?? fields.truncation ?? isImplied;
  if (count == null && (asked === false || asked === "none"))
    return { truncation: Truncation.UNSPECIFIED, maxTokens: 0 };
  const dropsStart = asked === "start" || (ownSide ?? direction) === "left";
  return { truncation: dropsStart ? Truncation.START : Truncation.END, maxTokens: toUint32(count) ?? 0 };
}
