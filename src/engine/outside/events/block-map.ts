import { isDeepStrictEqual } from "node:util";
import { BlockHasher, blockHashes } from "../../../kv/block-hash.js";
import { appendChange, type CacheChange } from "../../../kv/cache-change.js";
import { type CacheKey, DEFAULT_CACHE_KEY } from "../../../kv/cache-key.js";
import type { BlockStored, VllmEvent } from "./event-batch.js";
import { OffloadedBlocks } from "./offloaded-blocks.js";
import { type KeyedPrompt, RecentPrompts } from "./recent-prompts.js";

/** A model with several kinds of layer has a cache for each. These kinds keep every block of a prefix. */
const WHOLE_PREFIX_KINDS = ["full_attention", "mla_attention", "sink_full_attention"];

interface Block {
  cacheKey: CacheKey;
  /** Ends with Stator's hash of the block. Earlier ones are ancestors that no event named, and are removed with it. */
  hashes: bigint[];
  /** vLLM may hold a block twice, and tells of each copy. */
  copies: number;
}

/**
 * Turns vLLM's KV events, whose hashes are opaque, into Stator's. A block that it cannot name for sure is left out,
 * since a router that misses a cached block loses less than one that trusts a wrong one.
 */
export class BlockMap {
  /** By vLLM's hash, oldest first. */
  readonly #blocks = new Map<string, Block>();
  /** How many of those stand for each of Stator's hashes. */
  readonly #holders = new Map<bigint, number>();
  readonly #prompts: RecentPrompts;
  readonly #offloaded = new OffloadedBlocks();
  #holds = 0;
  #group: number | undefined;
  #changes: CacheChange[] = [];

  constructor(
    private readonly blockSize: number,
    /** The most hashes to keep. */
    private readonly capacity: number,
  ) {
    this.#prompts = new RecentPrompts(blockSize);
  }

  get size(): number {
    return this.#holders.size;
  }

  /** Call it before the prompt is sent. */
  expect(request: KeyedPrompt): void {
    this.#prompts.add(request);
  }

  /** How many of a prompt's tokens vLLM can take from its cache. The last is always computed. */
  cachedTokens({ tokens, cacheKey }: KeyedPrompt): number {
    const hashes = blockHashes(tokens.slice(0, -1), this.blockSize, cacheKey);
    const missing = hashes.findIndex((hash) => !this.#holders.has(hash));
    return (missing < 0 ? hashes.length : missing) * this.blockSize;
  }

  apply(events: readonly VllmEvent[]): CacheChange[] {
    this.#changes = [];
    for (const event of events) {
      if (event.type === "AllBlocksCleared") this.#clear();
      // "GPU" is the engine's own cache on any device. The rest are places that blocks are offloaded to.
      else if ((event.medium ?? "GPU") !== "GPU") this.#offload(event);
      else if (event.type === "BlockStored") this.#store(event);
      else if ((event.group_idx ?? 0) === this.#group) for (const key of event.block_hashes) this.#removeCopy(key);
    }
    return this.#changes;
  }

  #offload(event: Exclude<VllmEvent, { type: "AllBlocksCleared" }>): void {
    if ((event.group_idx ?? 0) !== this.#group) return;
    this.#changes.push(...this.#offloaded.apply(event, (key) => this.#blocks.get(key)?.hashes.at(-1)));
  }

  #store(event: BlockStored): void {
    const { blockSize } = this;
    const { block_hashes: keys, token_ids: tokens, parent_block_hash: parentKey } = event;
    if (WHOLE_PREFIX_KINDS.includes(event.kv_cache_spec_kind ?? "full_attention")) this.#group ??= event.group_idx ?? 0;
    const isWhole = event.block_size === blockSize && tokens.length === keys.length * blockSize;
    if ((event.group_idx ?? 0) !== this.#group || !isWhole) return;

    const isAdapted = (event.lora_id ?? event.lora_name) != null;
    const parent =
      parentKey == null ? undefined : (this.#blocks.get(parentKey) ?? this.#adopt(parentKey, tokens, isAdapted));
    const cacheKey = parentKey == null ? this.#keyOfRoot(event, isAdapted) : parent?.cacheKey;
    if (cacheKey === undefined || hasAdapter(cacheKey) !== isAdapted) return;
    // The hasher goes on from its last hash, and skips a block's worth of tokens for it.
    const known = parent?.hashes.slice(-1) ?? [];
    const padded = [...new Array<number>(known.length * blockSize), ...tokens];
    const hashes = new BlockHasher(blockSize, cacheKey).extend([...known], padded).slice(known.length);
    for (const [index, key] of keys.entries()) {
      const isSalted = !parent && index === 0 && (cacheKey.salt !== "" || isAdapted);
      // The rest depends on more than tokens, such as another client's picture.
      if ((event.extra_keys?.[index]?.length ?? 0) > Number(isAdapted) + Number(isSalted)) break;
      this.#addCopy(key, cacheKey, [hashes[index]!]);
    }
  }

  #keyOfRoot({ extra_keys: extraKeys, token_ids: tokens }: BlockStored, isAdapted: boolean): CacheKey | undefined {
    // An adapter's name comes before the salt, which stands for the whole key.
    if (extraKeys)
      return extraKeys[0]?.length ? this.#prompts.keyOf(extraKeys[0][Number(isAdapted)]) : DEFAULT_CACHE_KEY;
    // Older versions of vLLM send no extra keys.
    const [first = DEFAULT_CACHE_KEY, ...others] = this.#prompts
      .keysStarting(tokens)
      .filter((key) => hasAdapter(key) === isAdapted);
    return others.every((key) => isDeepStrictEqual(key, first)) ? first : undefined;
  }

  /** Without this, a system prompt that was cached before this worker started would hide every block after it. */
  #adopt(parentKey: string, tokens: number[], isAdapted: boolean): Block | undefined {
    const place = this.#prompts.locate(tokens);
    if (!place || hasAdapter(place.cacheKey) !== isAdapted) return undefined;
    const hashes = place.before.filter((hash, index, all) => index === all.length - 1 || !this.#holders.has(hash));
    return this.#addCopy(parentKey, place.cacheKey, hashes);
  }

  #addCopy(key: string, cacheKey: CacheKey, hashes: bigint[]): Block {
    const block = this.#blocks.get(key) ?? { cacheKey, hashes, copies: 0 };
    if (block.copies++ > 0) return block;
    this.#blocks.set(key, block);
    for (const hash of hashes) this.#count(hash, 1);
    if (this.#holds > this.capacity) this.#dropOldest();
    return block;
  }

  /** Not for every block: to find its first entry, a Map steps over all that were deleted before it. */
  #dropOldest(): void {
    for (const [oldest, block] of this.#blocks) {
      if (this.#holds <= this.capacity) break;
      this.#drop(oldest, block);
    }
  }

  #removeCopy(key: string): void {
    const block = this.#blocks.get(key);
    if (block && --block.copies === 0) this.#drop(key, block);
  }

  #drop(key: string, { hashes }: Block): void {
    this.#blocks.delete(key);
    for (const hash of hashes) this.#count(hash, -1);
  }

  #count(hash: bigint, change: 1 | -1): void {
    const before = this.#holders.get(hash) ?? 0;
    this.#holds += change;
    if (before + change === 0) this.#holders.delete(hash);
    else this.#holders.set(hash, before + change);
    if (before > 0 && before + change > 0) return;
    appendChange(this.#changes, change > 0 ? "stored" : "removed", hash);
  }

  #clear(): void {
    this.#blocks.clear();
    this.#holders.clear();
    this.#holds = 0;
    this.#changes = [...this.#changes.filter((change) => "tier" in change), { kind: "cleared" }];
  }
}

function hasAdapter({ adapter }: CacheKey): boolean {
  return adapter !== undefined;
}
