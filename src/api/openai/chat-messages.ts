import type { MessageInitShape } from "@bufbuild/protobuf";
import { z } from "zod";
import type { JsonSource } from "../../common/json.js";
import { listOf } from "../../common/parse-with.js";
import { invalid, unsupported } from "../../common/stator-error.js";
import {
  type ChatMessage,
  type ChatMessageSchema,
  type ContentPartSchema,
  MediaKind,
  type ToolCallSchema,
} from "../../gen/stator/v1/generate_pb.js";
import { MAX_MESSAGES, MAX_PARTS, MAX_TOOLS } from "../../request/request-limits.js";
import { jsonObject } from "../field-types.js";
import { functionType } from "./chat-tools.js";
import {
  isReasoningPart,
  REASONING_PARTS,
  type ReasoningPart,
  reasoningFields,
  reasoningOf,
} from "./earlier-reasoning.js";

type Message = MessageInitShape<typeof ChatMessageSchema>;
type Part = MessageInitShape<typeof ContentPartSchema>;

/** OpenAI writes `{ url }`, and some clients write the URL alone. */
const link = z.preprocess(
  (value) => (typeof value === "string" ? { url: value } : value),
  z.object({ url: z.string() }),
);

const part = z.discriminatedUnion(
  "type",
  [
    z.object({ type: z.literal(["text", "input_text", "output_text"]), text: z.string() }),
    z.object({ type: z.literal("refusal"), refusal: z.string() }),
    z.object({ type: z.literal("image_url"), image_url: link }),
    z.object({ type: z.literal("video_url"), video_url: link }),
    z.object({ type: z.literal("audio_url"), audio_url: link }),
    z.object({ type: z.literal("input_audio"), input_audio: z.object({ data: z.string() }) }),
    ...REASONING_PARTS,
  ],
  "must be one of text, refusal, image_url, video_url, audio_url, input_audio, thinking",
);

const content: z.ZodType<z.output<typeof part>[] | string | null | undefined> = z.preprocess(
  (value) => (typeof value === "string" ? [{ type: "text", text: value }] : value),
  listOf(part, MAX_PARTS).nullish(),
);

const toolCall = z.object({
  id: z.string().nullish(),
  type: functionType,
  function: z.object({
    name: z.string(),
    // Clients that keep their history parsed send the object itself.
    arguments: z.union([z.string(), jsonObject], "must be a string of JSON").nullish(),
  }),
});

const message = z.object({
  role: z.string(),
  content: content.optional(),
  name: z.string().nullish(),
  refusal: z.string().nullish(),
  ...reasoningFields,
  tool_calls: listOf(toolCall, MAX_TOOLS).nullish(),
  tool_call_id: z.string().nullish(),
  function_call: toolCall.shape.function.nullish(),
  audio: z.unknown().optional(),
});

/** Most messages are only a role and a string. Checking those against the schema costs more than tokenizing them. */
function isBareText(value: unknown): value is { role: string; content: string } {
  const { role, content } = (value ?? {}) as Record<string, unknown>;
  return typeof role === "string" && typeof content === "string" && Object.keys(value as object).length === 2;
}

const ROLES = new Map([
  ["developer", "system"],
  ["function", "tool"],
]);

export const messageList = listOf(message, MAX_MESSAGES, isBareText);

export function toChatMessages(messages: z.output<typeof messageList>, body: JsonSource): Message[] {
  return messages.map((given, index) => {
    const { content } = given;
    const role = ROLES.get(given.role) ?? given.role;
    if (typeof content === "string") return bareMessage(role, content);
    if (given.audio != null) throw unsupported(`messages[${index}].audio`, given.audio);
    if (content == null && role !== "assistant") throw invalid(`messages[${index}].content`, "is required", content);
    const thoughts = (content ?? []).filter(isReasoningPart);
    if (thoughts.length > 0 && role !== "assistant") {
      throw invalid(`messages[${index}].role`, "must be assistant in a message with thinking", role);
    }
    const parts = (content ?? []).flatMap((item) => (isReasoningPart(item) ? [] : [toPart(item)]));
    const calls = given.function_call ? [{ id: legacyCallId(index), function: given.function_call }] : undefined;
    const texts = parts.flatMap(({ part }) => (part?.case === "text" ? [part.value] : []));
    return {
      role,
      // Text alone goes in `content`, so that a simple worker need not read `parts`.
      ...(texts.length < parts.length ? { parts } : { content: texts.join("\n") || (given.refusal ?? "") }),
      name: given.name ?? "",
      reasoning: role === "assistant" ? reasoningOf(given, thoughts) : (given.reasoning_content ?? ""),
      toolCallId: given.tool_call_id ?? (given.role === "function" ? legacyCallId(index - 1) : ""),
      toolCalls: given.tool_calls?.length
        ? given.tool_calls.map((call, at) =>
            toToolCall(call, () => body.at("messages", index, "tool_calls", at, "function")),
          )
        : calls?.map((call) => toToolCall(call, () => body.at("messages", index, "function_call"))),
      contentIsNull: content == null && !given.refusal,
    };
  });
}

/** A `function_call` has no id, but templates want one. Mistral's takes only 9 characters. */
function legacyCallId(index: number): string {
  return `call${String(index).padStart(5, "0")}`;
}

function bareMessage(role: string, content: string): ChatMessage {
  const $typeName = "stator.v1.ChatMessage";
  return {
    $typeName,
    role,
    content,
    parts: [],
    name: "",
    reasoning: "",
    toolCallId: "",
    toolCalls: [],
    contentIsNull: false,
  };
}

/** An object of arguments is passed on as `source` writes it, since a template tells 1.0 from 1. */
function toToolCall(
  { id, function: call }: z.output<typeof toolCall>,
  source: () => JsonSource,
): MessageInitShape<typeof ToolCallSchema> {
  const given = call.arguments || "{}";
  const json = typeof given === "string" ? given : source().at("arguments").text;
  return { id: id ?? "", name: call.name, arguments: json };
}

function toPart(item: Exclude<z.output<typeof part>, ReasoningPart>): Part {
  const media = (kind: MediaKind, url: string): Part => ({
    part: { case: "media", value: { kind, source: { case: "url", value: url } } },
  });
  switch (item.type) {
    case "text":
    case "input_text":
    case "output_text":
      return { part: { case: "text", value: item.text } };
    case "refusal":
      return { part: { case: "text", value: item.refusal } };
    case "image_url":
      return media(MediaKind.IMAGE, item.image_url.url);
    case "video_url":
      return media(MediaKind.VIDEO, item.video_url.url);
    case "audio_url":
      return media(MediaKind.AUDIO, item.audio_url.url);
    case "input_audio": {
      // The client's `format` is ignored, since the format is detected from the bytes.
      const { data } = item.input_audio;
      return media(MediaKind.AUDIO, data.startsWith("data:") ? data : `data:;base64,${data}`);
    }
  }
}
