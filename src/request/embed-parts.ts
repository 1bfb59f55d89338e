// Cuts a request's inputs into parts of similar length, before anyone has tokenized them.
import { isRerank, type RowsRequest } from "./embed-rules.js";

const CHARACTERS_PER_TOKEN = 4;
/** For special tokens, and for what any input costs however short. */
const TOKENS_PER_INPUT = 4;
/** A request of up to about so many tokens is taken for a query, which someone is waiting for. */
const MAX_QUERY_TOKENS = 512;

export interface Part {
  /** Of its inputs in the request, longest first. */
  indexes: number[];
  /** An estimate. */
  tokens: number;
}

export interface PartLimits {
  tokens: number;
  inputs: number;
}

/** About how many tokens the model will read of each input. A `contextLength` of 0 is no limit. */
export function estimateTokens(request: RowsRequest, contextLength: number): number[] {
  const most = contextLength || Number.POSITIVE_INFINITY;
  const ofText = (length: number): number => Math.ceil(length / CHARACTERS_PER_TOKEN) + TOKENS_PER_INPUT;
  const counts = isRerank(request)
    ? request.documents.map(({ length }) => ofText(request.query.length + length))
    : [...request.texts.map(({ length }) => ofText(length)), ...request.tokens.map(({ ids }) => ids.length)];
  return counts.map((count) => Math.min(count, most));
}

export function isBulk({ bulk }: RowsRequest, estimates: readonly number[]): boolean {
  return bulk || estimates.reduce((sum, tokens) => sum + tokens, 0) > MAX_QUERY_TOKENS;
}

/** Longest first, so that an input past the limit is refused before much is computed, and the last parts are quick. */
export function cutIntoParts(estimates: readonly number[], limits: PartLimits): Part[] {
  const parts: Part[] = [];
  for (const index of [...estimates.keys()].sort((a, b) => estimates[b]! - estimates[a]!)) {
    const [last, tokens] = [parts.at(-1), estimates[index]!];
    if (last && last.indexes.length < limits.inputs && last.tokens + tokens <= limits.tokens) {
      last.indexes.push(index);
      last.tokens += tokens;
    } else parts.push({ indexes: [index], tokens });
  }
  return parts;
}
