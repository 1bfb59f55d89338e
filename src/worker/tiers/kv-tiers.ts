import { settlesWithin } from "../../common/abort.js";
import { discardBuffers } from "../../common/discard-buffers.js";
import { messageOf } from "../../common/stator-error.js";
import type { BlockHold, EngineRequest } from "../../engine/engine.js";
import { blockHashes } from "../../kv/block-hash.js";
import type { TierSavings } from "../../kv/cache-change.js";
import type { CacheKey } from "../../kv/cache-key.js";
import type { Logger } from "../../telemetry/logger.js";
import { Reminder } from "../../telemetry/reminder.js";
import type { LoadedModel } from "../engines/definition.js";
import type { TierReader } from "./tier-reader.js";
import type { TierStore } from "./tier-store.js";

/** Each holds its blocks in the engine's cache, though running requests may take them. More are not written. */
const MAX_UNWRITTEN_PREFIXES = 64;
const FLUSH_MS = 10_000;
const ROOM_WAIT_MS = 250;

/** The tiers below an engine's cache. Whatever goes wrong with them, the engine computes the blocks. */
export class KvTiers {
  readonly #counts = { offloadedBlocks: 0, tierFailures: 0, skippedOffloads: 0 };
  readonly #reminder = new Reminder();
  #writing: Promise<void> = Promise.resolve();
  #unwritten = 0;

  constructor(
    /** The quickest first. */
    private readonly readers: readonly TierReader[],
    private readonly model: LoadedModel,
    /** Answers at once, where the engine would answer after its step. */
    private readonly isCached: (hash: bigint) => boolean,
    private readonly logger: Logger,
  ) {}

  get stats(): Record<string, number> {
    const restoredBlocks = this.readers.reduce((sum, reader) => sum + reader.restoredBlocks, 0);
    return { ...this.#counts, restoredBlocks, unwrittenPrefixes: this.#unwritten };
  }

  get savings(): TierSavings {
    return Object.fromEntries(this.readers.map(({ store, saving }) => [store.tier, saving]));
  }

  /** Brings what it can of a prompt into the engine's cache, and gives the way to let that be evicted again. */
  async restore({ tokens, cacheKey, media, answerStart }: EngineRequest, signal: AbortSignal): Promise<() => void> {
    // The last token is always computed, since its logits give the first of the answer.
    const hashes = blockHashes(tokens.slice(0, -1), this.model.card.blockSize, cacheKey, media, answerStart);
    let hold: BlockHold | undefined;
    const holdOf = (): BlockHold => {
      hold ??= this.model.engine.hold!(hashes);
      return hold;
    };
    let next = hashes.findIndex((hash) => !this.isCached(hash));
    // Blocks that wait to be written cannot be evicted, and may hold the room that these need.
    const { usedBlocks, totalBlocks } = this.model.engine.load;
    const isCramped = this.#unwritten > 0 && usedBlocks + 2 * hashes.length > totalBlocks;
    if (isCramped && this.readers.some(({ store }) => store.has(hashes[next]!)))
      await settlesWithin(this.#writing, ROOM_WAIT_MS);
    for (const reader of next < 0 ? [] : this.readers) {
      try {
        next = await reader.restore(hashes, next, cacheKey, holdOf, signal);
      } catch (error) {
        if (!signal.aborted) this.#fail(`cannot read KV from the ${reader.store.tier} tier`, error);
        break;
      }
    }
    return () => hold?.release();
  }

  /** Copies the cached blocks of a request's prompt and answer to every tier, in the background. */
  offload({ tokens, cacheKey, media }: EngineRequest, answer: readonly number[]): void {
    const hashes = blockHashes([...tokens, ...answer], this.model.card.blockSize, cacheKey, media);
    if (hashes.length === 0) return;
    if (this.#unwritten >= MAX_UNWRITTEN_PREFIXES) return void this.#counts.skippedOffloads++;
    const hold = this.model.engine.hold!(hashes);
    this.#unwritten++;
    this.#writing = this.#writing.then(async () => {
      await this.#write(hashes, cacheKey, hold);
      hold.release();
      this.#unwritten--;
    });
  }

  /** Call it while the engine is still open, so that the last answers are written. */
  async close(): Promise<void> {
    await settlesWithin(this.#writing, FLUSH_MS);
    for (const { store } of this.readers) store.close();
  }

  async #write(hashes: readonly bigint[], key: CacheKey, hold: BlockHold): Promise<void> {
    const stores = new Set(this.readers.map(({ store }) => store));
    const inEach = async (work: (store: TierStore) => Promise<void> | undefined): Promise<void> => {
      for (const store of stores) {
        await work(store)?.catch((error) => {
          this.#fail(`cannot write KV to the ${store.tier} tier`, error);
          stores.delete(store);
        });
      }
    };
    const isMissing = (hash: bigint): boolean => [...stores].some((store) => !store.has(hash));
    // First, so that the new blocks do not evict those before them, and to learn of another worker's.
    await inEach((store) => store.touch(hashes));
    let next = hashes.findIndex(isMissing);
    if (next < 0) return;
    for (let blocks = await hold.read(next); blocks.length > 0; blocks = await hold.read(next)) {
      for (const data of blocks) {
        const hash = hashes[next++]!;
        if (isMissing(hash)) this.#counts.offloadedBlocks++;
        await inEach((store) => (store.has(hash) ? undefined : store.write(hash, key, data)));
      }
      discardBuffers(blocks);
      if (!hashes.slice(next).some(isMissing)) break;
    }
    await inEach((store) => store.touch(hashes));
  }

  #fail(fault: string, error: unknown): void {
    this.#counts.tierFailures++;
    if (this.#reminder.isDue(fault)) this.logger.warn({ cause: messageOf(error) }, fault);
  }
}
