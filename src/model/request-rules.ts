import { randomInt } from "node:crypto";
import { Code, invalid, StatorError } from "../common/stator-error.js";
import type { ChatMessage, Sampling, Start } from "../gen/stator/v1/generate_pb.js";
import type { ModelCard } from "../gen/stator/v1/model_card_pb.js";
import { mediaKindsIn, mediaName, textOf } from "./chat-media.js";
import {
  MAX_CHARACTERS_PER_TOKEN,
  MAX_MESSAGES,
  MAX_PARTS,
  MAX_SALT_LENGTH,
  MAX_STOP_LENGTH,
  MAX_STOP_STRINGS,
  MAX_STOP_TOKENS,
} from "./request-limits.js";

const ROLES = ["system", "user", "assistant", "tool"];

/** Validated sampling settings, with every default filled in. */
export interface SamplingSettings {
  /** 0 is greedy. */
  temperature: number;
  /** 0 keeps every token. */
  topK: number;
  topP: number;
  minP: number;
  seed: bigint;
}

/** Checks what can be checked without knowing the model. */
export function checkStart(start: Start): void {
  checkInput(start);
  checkSampling(start.sampling);
  if (start.maxTokens === 0) throw invalid("max_tokens", "must be at least 1", 0);
  if (start.cacheSalt.length > MAX_SALT_LENGTH) {
    throw invalid("cache_salt", `must have at most ${MAX_SALT_LENGTH} characters`, start.cacheSalt.length);
  }
  checkCount("stop", start.stop, MAX_STOP_STRINGS);
  checkCount("stop_token_ids", start.stopTokenIds, MAX_STOP_TOKENS);
  for (const [index, stop] of start.stop.entries()) {
    if (stop.length === 0 || stop.length > MAX_STOP_LENGTH) {
      throw invalid(`stop[${index}]`, `must have 1 to ${MAX_STOP_LENGTH} characters`, stop.length);
    }
  }
}

function checkInput(start: Start): void {
  const { input } = start;
  if (input.case === undefined) throw invalid("input", "must be one of chat, text and tokens", undefined);
  if (input.case === "text" && input.value === "") throw invalid("prompt", "must not be empty", "");
  if (input.case === "tokens" && input.value.ids.length === 0) throw invalid("prompt", "must not be empty", []);
  if (input.case !== "chat") return;
  const { messages } = input.value;
  if (messages.length === 0) throw invalid("messages", "must have at least 1 item", 0);
  checkCount("messages", messages, MAX_MESSAGES);
  for (const [index, message] of messages.entries()) checkMessage(message, `messages[${index}]`);
  const kinds = [...new Set(mediaKindsIn(start))];
  if (kinds.length > 1)
    throw invalid("messages", "must hold only one kind of media", kinds.map(mediaName).join(" and "));
}

function checkMessage({ role, content, parts }: ChatMessage, field: string): void {
  if (!ROLES.includes(role)) throw invalid(`${field}.role`, `must be one of ${ROLES.join(", ")}`, role);
  if (content !== "" && parts.length > 0) throw invalid(`${field}.content`, "must be empty beside parts", content);
  checkCount(`${field}.parts`, parts, MAX_PARTS);
  const incomplete = parts.findIndex(
    ({ part }) => part.case === "media" && !(part.value.kind && part.value.source.value?.length),
  );
  if (incomplete >= 0)
    throw invalid(`${field}.content[${incomplete}]`, "must have a kind, and a URL or data", undefined);
}

/** How much there is to tokenize. */
export function textLengthOf({ input }: Start): number {
  if (input.case === "chat") return input.value.messages.reduce((sum, message) => sum + textOf(message).length, 0);
  return input.case === "text" ? input.value.length : 0;
}

export function checkTextLength(start: Start, contextLength: number): void {
  const length = textLengthOf(start);
  if (length <= contextLength * MAX_CHARACTERS_PER_TOKEN) return;
  const message = `the prompt has ${length} characters, far more than fit in a context of ${contextLength} tokens`;
  throw new StatorError(Code.InvalidArgument, message, { field: start.input.case === "chat" ? "messages" : "prompt" });
}

export function checkSampling(sampling: Pick<Sampling, "temperature" | "topP" | "minP"> | undefined): void {
  checkRange("temperature", sampling?.temperature, 2);
  checkRange("top_p", sampling?.topP, 1);
  checkRange("min_p", sampling?.minP, 1);
}

function checkRange(field: string, value: number | undefined, most: number): void {
  if (value !== undefined && !(value >= 0 && value <= most)) throw invalid(field, `must be from 0 to ${most}`, value);
}

function checkCount(field: string, items: readonly unknown[], most: number): void {
  if (items.length > most) throw invalid(field, `must have at most ${most} items`, items.length);
}

export function checkTokenIds(field: string, ids: readonly number[], vocabSize: number): void {
  const index = ids.findIndex((id) => id >= vocabSize);
  if (index >= 0) throw invalid(`${field}[${index}]`, `must be below the vocabulary size of ${vocabSize}`, ids[index]);
}

/** A prompt must leave room for at least one token of answer. */
export function checkPromptLength(field: string, length: number, contextLength: number): void {
  if (length === 0) throw invalid(field, "must give at least 1 token", 0);
  if (length < contextLength) return;
  const message = `the prompt has ${length} tokens, but prompt and answer must fit in a context of ${contextLength}`;
  throw new StatorError(Code.InvalidArgument, message, { field });
}

export function resolveSampling({ sampling }: Start, { samplingDefaults: defaults }: ModelCard): SamplingSettings {
  return {
    temperature: sampling?.temperature ?? defaults?.temperature ?? 1,
    topK: sampling?.topK ?? defaults?.topK ?? 0,
    topP: sampling?.topP ?? defaults?.topP ?? 1,
    minP: sampling?.minP ?? defaults?.minP ?? 0,
    seed: sampling?.seed ?? randomSeed(),
  };
}

export function randomSeed(): bigint {
  return BigInt(randomInt(2 ** 48 - 1));
}

export function resolveStopTokens(start: Start, card: ModelCard): number[] {
  return [...new Set([...start.stopTokenIds, ...(start.ignoreEos ? [] : card.stopTokenIds)])];
}
