import type { MessageInitShape } from "@bufbuild/protobuf";
import { z } from "zod";
import { listOf } from "../common/parse-with.js";
import { invalid, unsupported } from "../common/stator-error.js";
import { type ChatMessageSchema, type ContentPartSchema, MediaKind } from "../gen/stator/v1/generate_pb.js";
import { MAX_MESSAGES, MAX_PARTS } from "../model/request-limits.js";

type Part = MessageInitShape<typeof ContentPartSchema>;

/** OpenAI writes `{ url }`, and some clients write the URL alone. */
const link = z.preprocess(
  (value) => (typeof value === "string" ? { url: value } : value),
  z.object({ url: z.string() }),
);

const part = z.discriminatedUnion(
  "type",
  [
    z.object({ type: z.literal("text"), text: z.string() }),
    z.object({ type: z.literal("image_url"), image_url: link }),
    z.object({ type: z.literal("video_url"), video_url: link }),
    z.object({ type: z.literal("audio_url"), audio_url: link }),
    z.object({ type: z.literal("input_audio"), input_audio: z.object({ data: z.string() }) }),
  ],
  "must be one of text, image_url, video_url, audio_url, input_audio",
);

const content = z.preprocess(
  (value) => (typeof value === "string" ? [{ type: "text", text: value }] : value),
  listOf(part, MAX_PARTS).nullish(),
);
const message = z.object({ role: z.string(), content: content.optional(), tool_calls: z.array(z.unknown()).nullish() });

export const messageList = listOf(message, MAX_MESSAGES);

export function toChatMessages(messages: z.output<typeof messageList>): MessageInitShape<typeof ChatMessageSchema>[] {
  return messages.map(({ role: given, content, tool_calls }, index) => {
    if (tool_calls?.length) throw unsupported(`messages[${index}].tool_calls`, tool_calls);
    if (content == null && given !== "assistant") throw invalid(`messages[${index}].content`, "is required", content);
    const role = given === "developer" ? "system" : given;
    const texts = (content ?? []).flatMap((item) => (item.type === "text" ? [item.text] : []));
    // Plain content is all that a simple worker need know of.
    return texts.length < (content?.length ?? 0)
      ? { role, parts: content!.map(toPart) }
      : { role, content: texts.join("\n") };
  });
}

function toPart(item: z.output<typeof part>): Part {
  const media = (kind: MediaKind, url: string): Part => ({
    part: { case: "media", value: { kind, source: { case: "url", value: url } } },
  });
  switch (item.type) {
    case "text":
      return { part: { case: "text", value: item.text } };
    case "image_url":
      return media(MediaKind.IMAGE, item.image_url.url);
    case "video_url":
      return media(MediaKind.VIDEO, item.video_url.url);
    case "audio_url":
      return media(MediaKind.AUDIO, item.audio_url.url);
    case "input_audio": {
      // The bytes say what format they are in.
      const { data } = item.input_audio;
      return media(MediaKind.AUDIO, data.startsWith("data:") ? data : `data:;base64,${data}`);
    }
  }
}
