import type { AnswerParser } from "../answer/answer-parser.js";
import { pace } from "../common/pace.js";
import { invalid } from "../common/stator-error.js";
import type { Constraint, Start } from "../gen/stator/v1/generate_pb.js";
import type { MediaSpan } from "../kv/media-span.js";
import { checkTokenIds, promptTooLong } from "../request/request-rules.js";
import { TooManyTokens } from "../tokenizer/bounded-encoder.js";
import { buildChatPromptPaced } from "./chat-prompt.js";
import type { TokenModel } from "./text-model.js";

export interface EncodedPrompt {
  /** Shared by the choices of a prompt. */
  tokens: readonly number[];
  media: MediaSpan[];
  /** Replaces the request's own constraint, which a chat's tools and think block may change. */
  constraint?: Constraint | undefined;
  /** To try in turn, from step 0, if a worker refuses `constraint`. Undefined past the last. */
  looserConstraint?: (step: number) => Constraint | undefined;
  /** Without one, the whole answer is text. */
  newParser?: (() => AnswerParser) | undefined;
}

/** Turns a request's input into what workers take. */
export type PromptEncoder = (start: Start, model: TokenModel, signal: AbortSignal) => Promise<EncodedPrompt>;

/** For a request without media. */
export const encodeTextPrompt: PromptEncoder = (start, model, signal) =>
  encode(start, model, signal).catch((error) => {
    const field = start.input.case === "chat" ? "messages" : "prompt";
    throw error instanceof TooManyTokens ? promptTooLong(field, error.atLeast, model.contextLength, true) : error;
  });

/** The choices of a prompt share one `input`, and end together. To render it for each would hold up other streams. */
export function onceForAllChoices(encoder: PromptEncoder): PromptEncoder {
  const lastEncodings = new WeakMap<Start["input"], { basis: unknown[]; encoded: Promise<EncodedPrompt> }>();
  return (start, model, signal) => {
    const basis = [start.constraint, start.omitSpecialTokens, model.card, model.contextLength, model.text];
    let last = lastEncodings.get(start.input);
    if (!last?.basis.every((part, index) => part === basis[index])) {
      last = { basis, encoded: encoder(start, model, signal) };
      lastEncodings.set(start.input, last);
    }
    return last.encoded;
  };
}

async function encode(
  { input, constraint, cacheSalt, omitSpecialTokens }: Start,
  model: TokenModel,
  signal: AbortSignal,
): Promise<EncodedPrompt> {
  const { text } = model;
  const limits = { signal, mostTokens: model.contextLength };
  if (input.case === "chat") {
    const { prompt, ...answer } = await buildChatPromptPaced(input.value, constraint, model, signal);
    // Finding the turns that are cached reads all of it.
    await pace(prompt.length / 100);
    return { tokens: await text.encodeChatPrompt(prompt, cacheSalt, limits), media: [], ...answer };
  }
  if (input.case === "text") {
    return {
      tokens: await text.encodeText(input.value, { ...limits, addSpecialTokens: !omitSpecialTokens }),
      media: [],
    };
  }
  const { ids = [], embeddings = [] } = input.value ?? {};
  // Their hashes are not checked, so a client could fill the cache with blocks that others would wrongly reuse.
  if (embeddings.length > 0) throw invalid("embeddings", "must be empty except from a processor", embeddings.length);
  checkTokenIds("prompt", ids, text.vocabSize);
  return { tokens: ids, media: [] };
}
