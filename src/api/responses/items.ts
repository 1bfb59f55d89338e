import { z } from "zod";
import { isJsonObject } from "../../common/json.js";
import { listOf } from "../../common/parse-with.js";
import { MAX_MESSAGES, MAX_PARTS } from "../../request/request-limits.js";
import { stringOrList } from "../field-types.js";
import { hosted, markHosted, toolList } from "./tool-definitions.js";

/** Of a conversation, with all its earlier turns. */
export const MAX_ITEMS = MAX_MESSAGES;

const part = z.discriminatedUnion(
  "type",
  [
    z.object({ type: z.literal(["input_text", "output_text", "text"]), text: z.string() }),
    z.object({ type: z.literal("refusal"), refusal: z.string() }),
    z.object({ type: z.literal("input_image"), image_url: z.string("must be a URL, since no files are stored") }),
  ],
  "must be one of input_text, output_text, refusal, input_image",
);

const content = stringOrList((text) => ({ type: "input_text", text }), listOf(part, MAX_PARTS))
  .nullish()
  .transform((parts) => parts ?? []);

const id = z.string().nullish();
const thoughts = listOf(z.object({ text: z.string() }), MAX_PARTS).nullish();
const call = { id, call_id: z.string(), name: z.string(), namespace: z.string().nullish() };

const item = z.discriminatedUnion(
  "type",
  [
    z.object({ type: z.literal("message"), id, role: z.enum(["system", "developer", "user", "assistant"]), content }),
    z.object({
      type: z.literal("reasoning"),
      id,
      content: thoughts,
      summary: thoughts,
      encrypted_content: z.string().nullish(),
    }),
    z.object({ type: z.literal("function_call"), ...call, arguments: z.string().nullish() }),
    z.object({ type: z.literal("custom_tool_call"), ...call, input: z.string() }),
    z.object({
      type: z.literal(["function_call_output", "custom_tool_call_output"]),
      id,
      call_id: z.string().nullish(),
      output: content,
    }),
    z.object({ type: z.literal("additional_tools"), id, tools: toolList }),
    z.object({ type: z.literal("item_reference"), id: z.string() }),
    hosted,
  ],
  "must be one of message, reasoning, function_call, function_call_output, custom_tool_call, " +
    "custom_tool_call_output, additional_tools, item_reference",
);

/** A message and a reference may leave out their type. To a model, another of Codex's agents is a user. */
function withType(value: unknown): unknown {
  if (!isJsonObject(value)) return value;
  if (value.type === "agent_message") return { ...value, type: "message", role: "user" };
  if (value.type != null) return markHosted(value);
  return { ...value, type: value.role == null && value.id != null ? "item_reference" : "message" };
}

export const inputItems = stringOrList(
  (content) => ({ role: "user", content }),
  listOf(z.preprocess(withType, item), MAX_ITEMS),
);

export type InputItem = z.output<typeof item>;
/** What a conversation is made of. */
export type Item = Exclude<InputItem, { type: "item_reference" | "hosted" }>;
export type Part = z.output<typeof part>;
