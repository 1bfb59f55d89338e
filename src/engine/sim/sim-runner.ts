import { setTimeout as sleep } from "node:timers/promises";
import type { SamplingSettings } from "../../request/sampling-rules.js";
import type { BlockCopier, CacheShape, Chunk, ModelRunner } from "../model-runner.js";
import { mix32 } from "../sampling/sampler.js";

/** What a step costs, in milliseconds. */
export interface SimTiming {
  stepMs: number;
  prefillTokenMs: number;
  decodeSequenceMs: number;
  /** For each token in the context of a decoding sequence. */
  contextTokenMs: number;
}

/** Roughly an 8B model on one data-centre GPU. */
export const DEFAULT_SIM_TIMING: SimTiming = {
  stepMs: 8,
  prefillTokenMs: 0.04,
  decodeSequenceMs: 0.05,
  contextTokenMs: 0.00004,
};

export interface SimOptions {
  cache: CacheShape;
  /** Answers use the ids from `first` up to but not including `end`. */
  tokenRange: { first: number; end: number };
  timing?: SimTiming;
  /** Divides every duration. Infinity takes no time. */
  speedup?: number;
}

/**
 * A model made of time and noise, for load and fault tests. Its "keys and values" are a running hash of the tokens,
 * and they pass through the pool as real ones do, so a caching or resuming fault changes its answer.
 */
export class SimRunner implements ModelRunner {
  readonly cache: CacheShape;
  readonly blocks: BlockCopier;
  readonly #stateAfterBlock: Int32Array;
  readonly #stateOfSequence = new Map<number, number>();
  #busyUntil = 0;

  constructor(private readonly options: SimOptions) {
    this.cache = options.cache;
    this.#stateAfterBlock = new Int32Array(options.cache.blockCount);
    const blockBytes = Int32Array.BYTES_PER_ELEMENT;
    const bytesOf = (slot: number): Uint8Array =>
      new Uint8Array(this.#stateAfterBlock.buffer, slot * blockBytes, blockBytes);
    this.blocks = {
      blockBytes,
      read: async (slots) => slots.map((slot) => bytesOf(slot).slice()),
      write: async (blocks) => {
        for (const { slot, bytes } of blocks) bytesOf(slot).set(bytes);
      },
    };
  }

  fits(): boolean {
    return true;
  }

  async step(chunks: readonly Chunk[]): Promise<(number | undefined)[]> {
    await this.#spend(stepDuration(chunks, this.options.timing ?? DEFAULT_SIM_TIMING) / (this.options.speedup ?? 1));
    return this.compute(chunks);
  }

  /** A step's result, without its time. */
  compute(chunks: readonly Chunk[]): (number | undefined)[] {
    const { blockSize } = this.cache;
    return chunks.map(({ sequence, position, tokens, slots, media, sampling }) => {
      let state = this.#stateOfSequence.get(sequence);
      state ??= position === 0 ? 0 : this.#stateAfterBlock[slots[position / blockSize - 1]!]!;
      for (let index = 0; index < tokens.length; index++) {
        const length = position + index + 1;
        const span = media?.find(({ offset, length: count }) => offset < length && length <= offset + count);
        state = mix32(state + tokens[index]! + 1 + (span ? Number(BigInt.asIntN(32, span.hash)) : 0));
        if (length % blockSize === 0) this.#stateAfterBlock[slots[length / blockSize - 1]!] = state;
      }
      this.#stateOfSequence.set(sequence, state);
      return sampling && this.#pick(state, sampling);
    });
  }

  release(sequence: number): void {
    this.#stateOfSequence.delete(sequence);
  }

  async close(): Promise<void> {
    this.#stateOfSequence.clear();
  }

  #pick(state: number, { temperature, seed }: SamplingSettings): number {
    const { first, end } = this.options.tokenRange;
    const noise = temperature === 0 ? 0 : Number(BigInt.asIntN(32, seed));
    return first + ((mix32(state ^ noise) >>> 0) % (end - first));
  }

  /** Timers are coarse, so a step that wakes late is made up for by the next ones. */
  async #spend(durationMs: number): Promise<void> {
    const MAX_CATCH_UP_MS = 2;
    const now = performance.now();
    this.#busyUntil = Math.max(this.#busyUntil, now - MAX_CATCH_UP_MS) + durationMs;
    if (this.#busyUntil - now >= 1) await sleep(this.#busyUntil - now);
  }
}

export function stepDuration(chunks: readonly Chunk[], timing: SimTiming): number {
  let duration = timing.stepMs;
  for (const { tokens, position } of chunks) {
    duration +=
      tokens.length > 1
        ? tokens.length * timing.prefillTokenMs
        : timing.decodeSequenceMs + position * timing.contextTokenMs;
  }
  return duration;
}
