import { type Chat, type ChatMessage, MediaKind, type Start } from "../gen/stator/v1/generate_pb.js";
import { type ModelCard, ModelInput } from "../gen/stator/v1/model_card_pb.js";

export function mediaName(kind: MediaKind): string {
  return (MediaKind[kind] ?? "unknown").toLowerCase();
}

export function mediaKindOf(name: "image" | "video" | "audio"): MediaKind {
  return { image: MediaKind.IMAGE, video: MediaKind.VIDEO, audio: MediaKind.AUDIO }[name];
}

/** The kind of each file in a request, in order. */
export function mediaKindsIn({ input }: Start): MediaKind[] {
  if (input.case !== "chat") return [];
  const kinds: MediaKind[] = [];
  for (const { parts } of input.value.messages) {
    for (const { part } of parts) if (part.case === "media") kinds.push(part.value.kind);
  }
  return kinds;
}

/** The media that a worker takes, in whatever form, for `model`. An adapter takes none. */
export function mediaOf({ media, relayedMedia, adapters }: ModelCard, model: string): MediaKind[] {
  return adapters.some(({ name }) => name === model) ? [] : [...media, ...relayedMedia];
}

/** Whether a worker is sent the request as the client sent it, and answers in text. */
export function goesAsText(start: Start, { input, relayedMedia }: ModelCard): boolean {
  return input === ModelInput.TEXT || (relayedMedia.length > 0 && mediaKindsIn(start).length > 0);
}

/** A message as one string, without its media. */
export function textOf({ content, parts }: ChatMessage): string {
  return parts.length === 0
    ? content
    : parts.flatMap(({ part }) => (part.case === "text" ? [part.value] : [])).join("\n");
}

/** The text that the answer goes on from. Empty if the answer is a message of its own. */
export function continuedTextOf({ continueFinalMessage, messages }: Chat): string {
  return continueFinalMessage ? textOf(messages.at(-1)!) : "";
}
