import { create } from "@bufbuild/protobuf";
import { type ChatMessage, ContentPartSchema, type MediaKind, type Start } from "../gen/stator/v1/generate_pb.js";
import { mediaName, mediaOf, textOf } from "../request/chat-media.js";
import type { ModelCatalog } from "../router/model-catalog.js";
import { servesName } from "../router/requirements.js";

/** The choices of a request must go on sharing one input, which is then checked and tokenized once. */
const notedInputs = new WeakMap<Start["input"], Start["input"]>();

/**
 * Puts a note in place of each file in a tool's result that the model cannot take. An agent sends that result with every
 * later request, so a refusal would end its conversation.
 */
export function withoutUnseenResults(start: Start, catalog: ModelCatalog): Start {
  const { input, model } = start;
  if (input.case !== "chat" || !input.value.messages.some(isResultWithMedia)) return start;
  const cards = catalog.pools.map(({ card }) => card).filter((card) => model === "" || servesName(card, model));
  const names = [...cards.map(({ name }) => name), catalog.asleep(model) ?? []].flat();
  if (names.length === 0) return start;
  const encoders = names.flatMap((name) => catalog.encoderCards(name));
  const taken = new Set([...cards, ...encoders].flatMap((card) => mediaOf(card, model)));
  if (!notedInputs.has(input)) {
    const messages = input.value.messages.map((turn) => (isResultWithMedia(turn) ? noted(turn, taken) : turn));
    notedInputs.set(input, { case: "chat", value: { ...input.value, messages } });
  }
  return { ...start, input: notedInputs.get(input)! };
}

function isResultWithMedia({ role, parts }: ChatMessage): boolean {
  return role === "tool" && parts.some(({ part }) => part.case === "media");
}

function noted(message: ChatMessage, taken: ReadonlySet<MediaKind>): ChatMessage {
  const parts = message.parts.map((given) => {
    const { part } = given;
    if (part.case !== "media" || taken.has(part.value.kind)) return given;
    const value = `[The ${mediaName(part.value.kind)} is left out, since this model cannot read it.]`;
    return create(ContentPartSchema, { part: { case: "text", value } });
  });
  const changed = { ...message, parts };
  // Text alone goes in `content`, so that a simple worker need not read `parts`.
  return isResultWithMedia(changed) ? changed : { ...message, content: textOf(changed), parts: [] };
}
