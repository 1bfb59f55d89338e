import { type CacheTier, KvEventKind, type SubscribeResponse } from "../gen/stator/v1/kv_event_pb.js";
import type { EventCursor } from "../kv/event-log.js";
import { savingsFromWire, tierOf } from "../kv/tier-wire.js";
import type { CacheView } from "./cache-view.js";
import { NO_SAVINGS, type Target } from "./target.js";

/** Keeps one target's part of a CacheView equal to the worker's cache, from its events. */
export class CacheReplica {
  /** Where to subscribe from. */
  cursor: EventCursor = { epoch: "", lastEventId: 0n };

  constructor(
    private readonly view: CacheView,
    private readonly target: Target,
  ) {}

  /** False if something was missed. Nothing past the gap is applied, and the caller must subscribe again. */
  apply({ epoch, snapshot, events, load, savings }: SubscribeResponse): boolean {
    const { view, target } = this;
    if (load) target.report(load);
    if (savings.length > 0 || target.savings !== NO_SAVINGS) target.savings = savingsFromWire(savings);
    if (snapshot) {
      view.clear(target);
      view.store(target, snapshot.blockHashes);
      view.tiers.clear([target]);
      for (const { tier, blockHashes } of snapshot.tiers) this.#applyToTier(tier, "stored", blockHashes);
      this.cursor = { epoch, lastEventId: snapshot.lastEventId };
    }
    if (epoch !== this.cursor.epoch) return false;
    for (const { id, kind, blockHashes, tier } of events) {
      if (id <= this.cursor.lastEventId) continue;
      if (id !== this.cursor.lastEventId + 1n) return false;
      if (kind === KvEventKind.STORED) target.storedEvents++;
      if (kind === KvEventKind.STORED) view.store(target, blockHashes);
      else if (kind === KvEventKind.REMOVED) view.evict(target, blockHashes);
      else if (kind === KvEventKind.CLEARED) view.clear(target);
      else if (kind === KvEventKind.TIER_STORED) this.#applyToTier(tier, "stored", blockHashes);
      else if (kind === KvEventKind.TIER_REMOVED) this.#applyToTier(tier, "removed", blockHashes);
      this.cursor = { epoch, lastEventId: id };
    }
    return true;
  }

  #applyToTier(wire: CacheTier, kind: "stored" | "removed", hashes: readonly bigint[]): void {
    const tier = tierOf(wire);
    if (tier) this.view.tiers.apply(this.target, tier, kind, hashes);
  }
}
