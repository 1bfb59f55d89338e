import { hash } from "node:crypto";
import { LRUCache } from "lru-cache";
import { anyOf } from "../common/any-of.js";
import { type EncodeLimits, NO_LIMITS } from "./bounded-encoder.js";
import type { AddedTokenSpec } from "./tokenizer-config.js";

const CACHE_BYTES = 64 * 1024 * 1024;
/** A key, a typed array and the cache's own links. */
const ENTRY_BYTES = 400;
/** Less text than this is as quickly tokenized as looked up. */
const LEAST_CHARACTERS = 256;

/**
 * Tokenizes a chat prompt, reusing the tokens of the turns that it has seen. The tokenizer itself cuts a text at its
 * special tokens before it does anything else, so a piece that starts at one has the same tokens in any prompt.
 */
export class TurnCache {
  readonly #pieces = new LRUCache<string, Uint32Array>({
    maxSize: CACHE_BYTES,
    sizeCalculation: (tokens) => tokens.byteLength + ENTRY_BYTES,
  });
  readonly #markerIds: ReadonlySet<number>;
  readonly #markers: RegExp | undefined;

  /** `markers` are tokens at which the tokenizer always cuts, with their ids. */
  constructor(
    markers: ReadonlyMap<string, number>,
    private readonly encodeWhole: (text: string, limits: EncodeLimits) => Promise<number[]>,
  ) {
    this.#markerIds = new Set(markers.values());
    this.#markers = markers.size > 0 ? new RegExp(anyOf(markers.keys()), "g") : undefined;
  }

  /** Only equal salts share pieces, since the time that this takes would tell one tenant of another's prompts. */
  async encode(prompt: string, salt: string, limits = NO_LIMITS): Promise<number[]> {
    if (!this.#markers || prompt.length < LEAST_CHARACTERS) return this.encodeWhole(prompt, limits);
    const pieces = this.#cut(prompt, this.#markers).map(({ text, markerCount }) => {
      const key = hash("sha256", text, "base64") + salt;
      return { text, markerCount, key, tokens: this.#pieces.get(key) };
    });
    const missing = pieces.filter(({ tokens }) => !tokens);
    const fresh = missing.length > 0 ? await this.encodeWhole(missing.map(({ text }) => text).join(""), limits) : [];
    const markerPlaces: number[] = [];
    for (let index = 0; index < fresh.length; index++) if (this.#markerIds.has(fresh[index]!)) markerPlaces.push(index);
    // A normaliser can make a marker's id out of other text, and then the pieces cannot be told apart.
    if (markerPlaces.length !== missing.reduce((sum, { markerCount }) => sum + markerCount, 0))
      return this.encodeWhole(prompt, limits);
    let [start, markersPassed] = [0, 0];
    for (const piece of missing) {
      markersPassed += piece.markerCount;
      const end = markerPlaces[markersPassed] ?? fresh.length;
      piece.tokens = new Uint32Array(fresh.slice(start, end));
      this.#pieces.set(piece.key, piece.tokens);
      start = end;
    }
    return joined(pieces.map(({ tokens }) => tokens!));
  }

  /** Every piece but the first starts with a marker. Short ones join the next, so that there are few. */
  #cut(prompt: string, markers: RegExp): { text: string; markerCount: number }[] {
    const pieces = [];
    let [start, markerCount] = [0, 0];
    for (const { index } of prompt.matchAll(markers)) {
      if (index - start >= LEAST_CHARACTERS) {
        pieces.push({ text: prompt.slice(start, index), markerCount });
        [start, markerCount] = [index, 0];
      }
      markerCount++;
    }
    return [...pieces, { text: prompt.slice(start), markerCount }];
  }
}

function joined(parts: readonly Uint32Array[]): number[] {
  const all = new Array<number>(parts.reduce((sum, { length }) => sum + length, 0));
  let next = 0;
  for (const part of parts) for (let index = 0; index < part.length; index++) all[next++] = part[index]! | 0;
  return all;
}

/** The special tokens that are cut out wherever they are spelt, whatever is beside them. */
export function alwaysCut(addedTokens: readonly AddedTokenSpec[]): string[] {
  const isMatchedFirst = ({ normalized, special }: AddedTokenSpec): boolean => !(normalized ?? !special);
  const rivals = addedTokens.filter(isMatchedFirst).map(({ content }) => content);
  // Any overlap between two tokens puts the first character of one inside the other, or makes one begin the other.
  const innerCharacters = new Set(rivals.flatMap((content) => content.slice(1).split("")));
  const sorted = rivals.toSorted();
  const nested = new Set<string>();
  for (const [index, content] of sorted.entries()) {
    for (let next = index + 1; sorted[next]?.startsWith(content); next++) nested.add(content).add(sorted[next]!);
  }
  return addedTokens
    .filter((token) => token.special && isMatchedFirst(token) && !token.lstrip && !token.single_word)
    .map(({ content }) => content)
    .filter((content) => /^\S/.test(content) && !innerCharacters.has(content[0]!) && !nested.has(content));
}
