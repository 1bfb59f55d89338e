import { invalid } from "../common/stator-error.js";

export const MAX_STOP_STRINGS = 64;
export const MAX_STOP_LENGTH = 1024;
export const MAX_STOP_TOKENS = 1024;
export const MAX_SALT_LENGTH = 256;
export const MAX_MESSAGES = 10_000;
export const MAX_PARTS = 1024;
export const MAX_TOOLS = 512;
export const MAX_TOP_LOGPROBS = 20;
export const MAX_BIASED_TOKENS = 16_384;
/** Of one schema, of a request's tools together, and of its template variables. In characters. */
export const MAX_SCHEMA_LENGTH = 1024 * 1024;
/** Real text has about 4 for each token. Tokenizing cannot be cancelled, so text far too long is refused first. */
export const MAX_CHARACTERS_PER_TOKEN = 32;

export function checkCount(field: string, count: number, most: number, unit = "items"): void {
  if (count > most) throw invalid(field, `must have at most ${most} ${unit}`, count);
}
