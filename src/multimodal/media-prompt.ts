import { Code, invalid, quote, StatorError } from "../common/stator-error.js";
import type { EncodeResponse } from "../gen/stator/v1/encode_pb.js";
import { type ChatMessage, type Media, MediaKind, type Start } from "../gen/stator/v1/generate_pb.js";
import { floatsOf, type MediaSpan } from "../kv/media-span.js";
import { buildChatPrompt } from "../prompt/chat-prompt.js";
import type { EncodedPrompt } from "../prompt/prompt-encoder.js";
import type { TokenModel } from "../prompt/text-model.js";
import { textOf } from "../request/chat-media.js";
import { type PromptTemplate, textOfParts } from "./prompt-template.js";

export type EncodedFiles = ReadonlyMap<Media, EncodeResponse>;

/** A part as chat templates know it. A clip is a row of pictures to the model, so it is written as one picture. */
type TemplatePart = { type: "text"; text: string } | { type: "image" } | { type: "audio"; audio_url: string };

/** Lays out a chat whose files have been encoded, and finds the tokens that each file's embeddings replace. */
export async function buildMediaPrompt(
  { input, constraint, cacheSalt }: Start,
  files: EncodedFiles,
  model: TokenModel,
  template: PromptTemplate | undefined,
): Promise<EncodedPrompt> {
  const { card, text } = model;
  if (input.case !== "chat") throw invalid("input", "must be a chat", input.case);
  const placeholder = card.mediaPlaceholder;
  const embedded = [...files.values()].filter((file) => file.placeholder !== "");
  const stranger = embedded.find((file) => file.placeholder !== placeholder);
  if (stranger) throw mismatch(`writes ${quote(stranger.placeholder)} for a file, and the model ${quote(placeholder)}`);
  const takesParts = template !== undefined || placeholder !== "";
  const { prompt, ...answer } = buildChatPrompt(input.value, constraint, model, {
    contentOf: (message) => (takesParts ? partsOf(message, files) : textOfParts(partsOf(message, files))),
    layout: template?.layoutFor(placeholder),
  });
  if (!takesParts) return { tokens: await text.encodeChatPrompt(prompt, cacheSalt), media: [], ...answer };

  const gaps = placeholder === "" ? [prompt] : prompt.split(placeholder);
  if (gaps.length - 1 !== embedded.length) {
    const rule = `must give one ${placeholder} for each of its ${embedded.length} files, so its text cannot hold that token`;
    throw invalid("messages", rule, gaps.length - 1);
  }
  const tokens = await text.encodeRendered(gaps.map((gap, index) => gap + (embedded[index]?.text ?? "")).join(""));
  return { tokens, media: findSpans(tokens, text.tokenId(placeholder), embedded), ...answer };
}

/** How many tokens a file's embeddings replace. */
export function rowsOf({ text, placeholder }: EncodeResponse): number {
  return placeholder === "" ? 0 : text.split(placeholder).length - 1;
}

function partsOf(message: ChatMessage, files: EncodedFiles): TemplatePart[] {
  if (message.parts.length === 0) return [{ type: "text", text: textOf(message) }];
  return message.parts.map(({ part }): TemplatePart => {
    if (part.case !== "media") return { type: "text", text: part.value ?? "" };
    const file = files.get(part.value)!;
    if (file.placeholder === "") return { type: "text", text: file.text };
    return part.value.kind === MediaKind.AUDIO ? { type: "audio", audio_url: "" } : { type: "image" };
  });
}

/** A file's placeholders may come in several runs, as the tiles of a picture do. Each run is a span. */
function findSpans(
  tokens: readonly number[],
  placeholderId: number | undefined,
  files: readonly EncodeResponse[],
): MediaSpan[] {
  const spans: MediaSpan[] = [];
  let at = 0;
  for (const file of files) {
    const rows = rowsOf(file);
    const values = floatsOf(file.embeddings);
    const rowSize = values.length / rows;
    for (let row = 0; row < rows; ) {
      const offset = tokens.indexOf(placeholderId ?? -1, at);
      if (offset < 0) throw mismatch(`writes ${quote(file.placeholder)}, which is not a token of the model`);
      let length = 1;
      while (row + length < rows && tokens[offset + length] === placeholderId) length++;
      spans.push({
        offset,
        length,
        hash: file.hash,
        embeddings: values.subarray(row * rowSize, (row + length) * rowSize),
      });
      row += length;
      at = offset + length;
    }
  }
  return spans;
}

function mismatch(problem: string): StatorError {
  return new StatorError(Code.Internal, `the encoder does not fit the workers' model: it ${problem}`);
}
