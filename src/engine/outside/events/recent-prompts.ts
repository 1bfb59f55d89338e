import { blockHashes } from "../../../kv/block-hash.js";
import type { CacheKey } from "../../../kv/cache-key.js";
import type { EngineRequest } from "../../engine.js";
import { hashedSalt } from "../body-fields.js";

const MAX_PROMPTS = 512;
const MAX_TOKENS = 2 ** 22;

export type KeyedPrompt = Pick<EngineRequest, "tokens" | "cacheKey">;

/** Where a run of blocks lies in a sequence. */
export interface Place {
  cacheKey: CacheKey;
  /** Stator's hashes of the blocks before it. */
  before: bigint[];
}

/** The prompts that were sent lately. They tell what an event does not: its key, or a parent that was never seen. */
export class RecentPrompts {
  /** Oldest first. */
  readonly #prompts: KeyedPrompt[] = [];
  #tokenCount = 0;

  constructor(private readonly blockSize: number) {}

  add({ tokens, cacheKey }: KeyedPrompt): void {
    this.#prompts.push({ tokens, cacheKey });
    this.#tokenCount += tokens.length;
    while (this.#prompts.length > MAX_PROMPTS || this.#tokenCount > MAX_TOKENS)
      this.#tokenCount -= this.#prompts.shift()!.tokens.length;
  }

  /** The key whose salt vLLM knows as `salt`. */
  keyOf(salt: unknown): CacheKey | undefined {
    if (salt === undefined) return undefined;
    return this.#prompts.findLast(({ cacheKey }) => hashedSalt(cacheKey) === salt)?.cacheKey;
  }

  /** The keys of the prompts that begin as `run` does. */
  keysStarting(run: readonly number[]): CacheKey[] {
    return this.#prompts.filter(({ tokens }) => this.#matches(tokens, 0, run)).map(({ cacheKey }) => cacheKey);
  }

  /** The one place past a prompt's first block where `run` lies, if there is exactly one. */
  locate(run: readonly number[]): Place | undefined {
    let found: Place | undefined;
    for (const { tokens, cacheKey } of this.#prompts) {
      for (let at = this.blockSize; at < tokens.length; at += this.blockSize) {
        if (!this.#matches(tokens, at, run)) continue;
        const before = blockHashes(tokens.slice(0, at), this.blockSize, cacheKey);
        if (found && found.before.at(-1) !== before.at(-1)) return undefined;
        found = { cacheKey, before };
      }
    }
    return found;
  }

  /** For at least a block. The run may go on into the answer. */
  #matches(tokens: readonly number[], at: number, run: readonly number[]): boolean {
    const length = Math.min(run.length, tokens.length - at);
    for (let index = 0; index < length; index++) if (tokens[at + index] !== run[index]) return false;
    return length >= this.blockSize;
  }
}
