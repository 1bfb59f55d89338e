import { invalid } from "../common/stator-error.js";

/** Of a body or a message. 10,000 messages that each hold a tool call have about 180,000. */
export const MAX_BODY_VALUES = 2 ** 18;
/** Keys, objects and protobuf messages cost several times what other values do. Those messages have about 100,000. */
export const MAX_BODY_OBJECTS = 120_000;
export const MAX_BODY_INTEGERS = 2 ** 21;
/** In the JSON that a chat holds as text: its tools' schemas, its calls' arguments and its variables. Or in a schema. */
export const MAX_EMBEDDED_VALUES = 2 ** 17;
export const MAX_STOP_STRINGS = 64;
export const MAX_STOP_LENGTH = 1024;
export const MAX_STOP_TOKENS = 1024;
export const MAX_REQUEST_ID_LENGTH = 128;
export const MAX_SALT_LENGTH = 256;
export const MAX_MESSAGES = 10_000;
export const MAX_PARTS = 1024;
export const MAX_TOOLS = 512;
export const MAX_TOP_LOGPROBS = 20;
/** Of an echoed prompt, which come from its worker all at once. Evaluation harnesses ask for two for each token. */
export const MAX_PROMPT_SCORES = 2 ** 18;
export const MAX_BIASED_TOKENS = 16_384;
/** Of one schema, of a request's tools together, and of its template variables. In characters. */
export const MAX_SCHEMA_LENGTH = 1024 * 1024;
/** Real text has about 4 for each token. Text far too long is refused before a template sees it. */
export const MAX_CHARACTERS_PER_TOKEN = 32;
/** A prompt is counted up to this many tokens, or up to twice its model's context if that is more. */
export const MAX_COUNTED_TOKENS = 2 ** 18;

export function checkCount(field: string, count: number, most: number, unit = "items"): void {
  if (count > most) throw invalid(field, `must have at most ${most} ${unit}`, count);
}
