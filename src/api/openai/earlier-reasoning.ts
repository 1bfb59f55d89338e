// The ways in which clients send back what the assistant thought. Encrypted thoughts are for their own server alone.
import { z } from "zod";
import { isJsonObject } from "../../common/json.js";
import { listOf } from "../../common/parse-with.js";
import { MAX_PARTS } from "../../request/request-limits.js";

/** Mistral's thoughts are parts themselves. */
const thoughts = z.union(
  [z.string(), listOf(z.object({ text: z.string().nullish() }), MAX_PARTS)],
  "must be a string or an array of text parts",
);

export const REASONING_PARTS = [
  z.object({ type: z.literal("thinking"), thinking: thoughts }),
  z.object({ type: z.literal("redacted_thinking") }),
  z.object({
    type: z.literal(["reasoning", "reasoning_text"]),
    text: z.string().nullish(),
    reasoning: z.string().nullish(),
  }),
] as const;

export type ReasoningPart = z.output<(typeof REASONING_PARTS)[number]>;

/** Those of vLLM and Ollama, and the lists of OpenRouter and LiteLLM. Any other shape is passed over. */
export const reasoningFields = {
  reasoning_content: z.string().nullish(),
  reasoning: z.unknown().optional(),
  thinking: z.unknown().optional(),
  reasoning_details: z.unknown().optional(),
  thinking_blocks: z.unknown().optional(),
};

export function isReasoningPart(part: { type: string }): part is ReasoningPart {
  return ["thinking", "redacted_thinking", "reasoning", "reasoning_text"].includes(part.type);
}

/** Clients send the same thoughts in several forms at once, so only the first form that has any counts. */
export function reasoningOf(message: Record<string, unknown>, parts: readonly ReasoningPart[]): string {
  const forms = [...Object.keys(reasoningFields).map((name) => message[name]), parts];
  return forms.map(textIn).find(Boolean) ?? "";
}

function textIn(value: unknown): string {
  if (typeof value === "string") return value;
  if (Array.isArray(value)) return value.map(textIn).filter(Boolean).join("\n");
  return isJsonObject(value) ? textIn(value.thinking ?? value.text ?? value.reasoning ?? value.summary) : "";
}
