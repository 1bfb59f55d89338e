// The content blocks that a request may hold. Fields with no effect on the prompt, such as cache_control, are passed over.
import { z } from "zod";
import { isJsonObject } from "../../common/json.js";
import { listOf } from "../../common/parse-with.js";
import { MAX_PARTS } from "../../request/request-limits.js";
import { jsonObject, stringOrList } from "../field-types.js";

/** A string stands for one text block. Clients switch between the two, and the prompt must stay the same. */
function contentOf<Block extends z.ZodType>(block: Block): z.ZodType<z.output<Block>[]> {
  return stringOrList((text) => ({ type: "text", text }), listOf(block, MAX_PARTS, isPlainText<z.output<Block>>));
}

/** Every kind of content takes text, and most holds nothing else. This spares it the cost of the schema. */
function isPlainText<Block>(value: unknown): value is Block {
  return isJsonObject(value) && value.type === "text" && typeof value.text === "string";
}

const text = z.object({ type: z.literal("text"), text: z.string() });

const image = z.object({
  type: z.literal("image"),
  source: z.discriminatedUnion(
    "type",
    [z.object({ type: z.literal("base64"), data: z.string() }), z.object({ type: z.literal("url"), url: z.string() })],
    "must be base64 or url, since Stator stores no files",
  ),
});

const document = z.object({
  type: z.literal("document"),
  title: z.string().nullish(),
  context: z.string().nullish(),
  source: z.discriminatedUnion(
    "type",
    [
      z.object({ type: z.literal("text"), data: z.string() }),
      z.object({
        type: z.literal("content"),
        content: contentOf(z.discriminatedUnion("type", [text, image], "must be text or image")),
      }),
    ],
    "must be text or content, since Stator cannot read a PDF or a stored file",
  ),
});

export const textContent = contentOf(z.discriminatedUnion("type", [text], "must be text"));

const searchResult = z.object({
  type: z.literal("search_result"),
  title: z.string().nullish(),
  source: z.string().nullish(),
  content: textContent,
});

const toolReference = z.object({ type: z.literal("tool_reference"), tool_name: z.string() });

/** The blocks that come down to text and pictures. */
const READABLE = [text, image, document, searchResult, toolReference] as const;
const READABLE_TYPES = "text, image, document, search_result, tool_reference";

const toolResult = z.object({
  type: z.literal("tool_result"),
  tool_use_id: z.string(),
  content: contentOf(z.discriminatedUnion("type", READABLE, `must be one of ${READABLE_TYPES}`)).nullish(),
  is_error: z.boolean().nullish(),
});

const block = z.discriminatedUnion(
  "type",
  [
    ...READABLE,
    toolResult,
    z.object({ type: z.literal("tool_use"), id: z.string(), name: z.string(), input: jsonObject.nullish() }),
    z.object({ type: z.literal("thinking"), thinking: z.string().nullish(), signature: z.string().nullish() }),
    z.object({ type: z.literal("redacted_thinking") }),
    z.object({ type: z.literal("compaction"), content: z.string().nullish() }),
    z.object({
      type: z.literal(["tool_addition", "tool_removal"]),
      tool: z.discriminatedUnion(
        "type",
        [z.object({ type: z.literal("tool_reference"), name: z.string() })],
        "must be tool_reference, with the tool itself in tools",
      ),
    }),
    // What Anthropic's own servers did, in a conversation that began there.
    z.object({
      type: z.literal([
        "server_tool_use",
        "web_search_tool_result",
        "web_fetch_tool_result",
        "code_execution_tool_result",
        "bash_code_execution_tool_result",
        "text_editor_code_execution_tool_result",
        "tool_search_tool_result",
        "advisor_tool_result",
        "mcp_tool_use",
        "mcp_tool_result",
        "mcp_tool_listing",
        "fallback",
      ]),
    }),
  ],
  `must be one of ${READABLE_TYPES}, tool_use, tool_result, thinking, redacted_thinking`,
);

export const message = z.object({
  role: z.enum(["user", "assistant", "system"]),
  content: contentOf(block).nullable(),
});

export type Message = z.output<typeof message>;
export type Block = z.output<typeof block>;
export type ReadableBlock = z.output<(typeof READABLE)[number]>;
