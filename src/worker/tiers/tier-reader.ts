import { withAwakeTimeout } from "../../common/abort.js";
import { Semaphore } from "../../common/mutex.js";
import type { BlockHold } from "../../engine/engine.js";
import type { CacheKey } from "../../kv/cache-key.js";
import type { LoadedModel } from "../engines/definition.js";
import { PullEstimate } from "../transfer/pull-estimate.js";
import type { TierStore } from "./tier-store.js";

/** Node has four threads for all of its files, and a disk that hangs must leave some. */
const MAX_READS = 2;
/** The blocks that go to the engine at once. It takes them between steps. */
const BATCH_BYTES = 32 * 2 ** 20;
/** A block may take this long however quickly it could be computed, since a read also waits for its thread. */
const LEAST_PATIENCE_MS = 250;
const MOST_PATIENCE_MS = 10_000;
/** The first reads of a prefix are not yet a measure of the rest. */
const TRIAL_BLOCKS = 8;

/** Reads prefixes from one tier into the engine's cache, for as long as that is quicker than computing them. */
export class TierReader {
  restoredBlocks = 0;
  readonly #estimate = new PullEstimate();
  readonly #reads = new Semaphore(MAX_READS);

  constructor(
    readonly store: TierStore,
    private readonly model: LoadedModel,
    /** Whether to read however long it takes. */
    private readonly isForced: boolean,
  ) {}

  /** The share of a block's computing that reading it saves. Undefined until both have been timed. */
  get saving(): number | undefined {
    return this.#estimate.saving(this.#computeMs);
  }

  /** Gives the index of the first block that it did not bring. `holdOf` is called only once there is a block. */
  async restore(
    hashes: readonly bigint[],
    from: number,
    key: CacheKey,
    holdOf: () => BlockHold,
    signal: AbortSignal,
  ): Promise<number> {
    if (!this.isForced && !this.#estimate.beatsComputing(1, this.#computeMs)) return from;
    const batchBlocks = Math.ceil(BATCH_BYTES / this.model.blockBytes!);
    const batch: Uint8Array[] = [];
    let [next, readMs, tries] = [from, 0, 0];
    let storing = Promise.resolve(true);
    const store = async (): Promise<boolean> => {
      const hadRoom = await storing;
      const [first, blocks] = [next - batch.length, batch.splice(0)];
      if (hadRoom && blocks.length > 0) {
        this.restoredBlocks += blocks.length;
        storing = holdOf().write(first, blocks);
      }
      return hadRoom;
    };
    try {
      while (next < hashes.length && (this.isForced || tries < TRIAL_BLOCKS || !this.#isSlower(readMs / tries))) {
        const startedAt = performance.now();
        const data = await this.#read(hashes[next]!, key, signal).catch((error) => {
          readMs += performance.now() - startedAt;
          tries++;
          throw error;
        });
        if (!data) break;
        readMs += performance.now() - startedAt;
        tries++;
        next++;
        if (batch.push(data) >= batchBlocks && !(await store())) break;
      }
    } finally {
      if (tries > 0 && !signal.aborted) this.#estimate.record(tries, 0, readMs);
      await store();
      await storing;
    }
    return next;
  }

  /** 0 before the engine's first prompt. */
  get #computeMs(): number {
    return this.model.engine.work.prefillMsPerToken * this.model.card.blockSize;
  }

  #isSlower(readMs: number): boolean {
    return this.#computeMs > 0 && readMs > this.#computeMs;
  }

  #read(hash: bigint, key: CacheKey, signal: AbortSignal): Promise<Uint8Array | undefined> {
    const byComputing = Math.max(2 * this.#computeMs || 4 * LEAST_PATIENCE_MS, LEAST_PATIENCE_MS);
    const patienceMs = this.isForced ? MOST_PATIENCE_MS : Math.min(byComputing, MOST_PATIENCE_MS);
    return withAwakeTimeout(patienceMs, signal, (stop) => this.#reads.run(stop, () => this.store.read(hash, key)));
  }
}
