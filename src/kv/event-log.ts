import { randomUUID } from "node:crypto";
import { create } from "@bufbuild/protobuf";
import {
  type KvEvent,
  KvEventKind,
  KvEventSchema,
  type SubscribeResponse,
  SubscribeResponseSchema,
  type TierSnapshot,
} from "../gen/stator/v1/kv_event_pb.js";
import { type CacheChange, type EngineLoad, idleLoad, TIERS, type Tier } from "./cache-change.js";
import { WIRE_TIERS } from "./tier-wire.js";

const DEFAULT_REPLAY_BLOCKS = 65_536;
const KINDS = { stored: KvEventKind.STORED, removed: KvEventKind.REMOVED, cleared: KvEventKind.CLEARED };
const TIER_KINDS = { stored: KvEventKind.TIER_STORED, removed: KvEventKind.TIER_REMOVED };

/** How far a subscriber has got. */
export interface EventCursor {
  epoch: string;
  lastEventId: bigint;
}

/** Numbers a cache's changes, and keeps what it takes to bring any subscriber up to date. */
export class KvEventLog {
  load: EngineLoad = idleLoad(0);
  readonly #epoch = randomUUID();
  readonly #blocks = new Set<bigint>();
  readonly #tiers: Record<Tier, Set<bigint>> = { host: new Set(), disk: new Set() };
  #recent: KvEvent[] = [];
  #recentSize = 0;
  #lastEventId = 0n;

  /** Events are kept for replay until they name more than `replayBlocks` blocks. */
  constructor(private readonly replayBlocks: number = DEFAULT_REPLAY_BLOCKS) {}

  get cursor(): EventCursor {
    return { epoch: this.#epoch, lastEventId: this.#lastEventId };
  }

  /** Whether the block is in the engine's own cache. */
  has(hash: bigint): boolean {
    return this.#blocks.has(hash);
  }

  append(changes: readonly CacheChange[]): void {
    for (const change of changes) {
      this.#recent.push(create(KvEventSchema, { id: ++this.#lastEventId, ...this.#apply(change) }));
      this.#recentSize += sizeOf(this.#recent.at(-1)!);
    }
    if (this.#recentSize <= this.replayBlocks) return;
    // Dropping half at a time keeps the cost of an append constant.
    let dropped = 0;
    while (this.#recentSize > this.replayBlocks / 2) this.#recentSize -= sizeOf(this.#recent[dropped++]!);
    this.#recent = this.#recent.slice(dropped);
  }

  /** What takes a subscriber from `from` to `cursor`: a replay, or else a snapshot. No side effects. */
  since(from: EventCursor): SubscribeResponse {
    const missed = Number(this.#lastEventId - from.lastEventId);
    const canReplay = from.epoch === this.#epoch && missed >= 0 && missed <= this.#recent.length;
    const news = canReplay
      ? { events: this.#recent.slice(this.#recent.length - missed) }
      : { snapshot: { lastEventId: this.#lastEventId, blockHashes: [...this.#blocks], tiers: this.#tierSnapshots() } };
    return create(SubscribeResponseSchema, { epoch: this.#epoch, load: this.load, ...news });
  }

  #apply(change: CacheChange): Partial<Pick<KvEvent, "kind" | "blockHashes" | "tier">> {
    if (change.kind === "cleared") {
      this.#blocks.clear();
      return { kind: KINDS.cleared };
    }
    const { kind, hashes: blockHashes, tier } = change;
    const blocks = tier ? this.#tiers[tier] : this.#blocks;
    if (kind === "stored") for (const hash of blockHashes) blocks.add(hash);
    else for (const hash of blockHashes) blocks.delete(hash);
    return tier ? { kind: TIER_KINDS[kind], blockHashes, tier: WIRE_TIERS[tier] } : { kind: KINDS[kind], blockHashes };
  }

  #tierSnapshots(): Pick<TierSnapshot, "tier" | "blockHashes">[] {
    const used = TIERS.filter((tier) => this.#tiers[tier].size > 0);
    return used.map((tier) => ({ tier: WIRE_TIERS[tier], blockHashes: [...this.#tiers[tier]] }));
  }
}

/** An event takes about as much memory as four hashes. */
function sizeOf({ blockHashes }: KvEvent): number {
  return blockHashes.length + 4;
}
