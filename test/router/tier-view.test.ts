import fc from "fast-check";
import { expect, test } from "vitest";
import { BlockMap } from "../../src/engine/outside/events/block-map.js";
import { blockHashes } from "../../src/kv/block-hash.js";
import { KvEventLog } from "../../src/kv/event-log.js";
import { CacheReplica } from "../../src/router/cache-replica.js";
import { CacheView } from "../../src/router/cache-view.js";

const CHAIN = Array.from({ length: 8 }, (_, index) => BigInt(index + 1));

test("after any events, by replay or by snapshot, a prefix is worth its cached blocks and a part of the tiers'", () => {
  const change = fc.record({
    kind: fc.constantFrom("stored", "stored", "removed", "cleared"),
    tier: fc.constantFrom(undefined, "host", "disk"),
    hashes: fc.subarray(CHAIN),
  });
  const property = (steps, replayBlocks) => {
    const [log, view] = [new KvEventLog(replayBlocks), new CacheView(() => 0)];
    const target = view.addTarget(4);
    const replica = new CacheReplica(view, target);
    const held = { own: new Set(), host: new Set(), disk: new Set() };
    for (const changes of steps) {
      for (const { kind, tier, hashes } of changes) {
        if (kind === "cleared") held.own.clear();
        else for (const hash of hashes) held[tier ?? "own"][kind === "stored" ? "add" : "delete"](hash);
      }
      log.append(changes);
      replica.apply({ ...log.since(replica.cursor), savings: [{ tier: 2, share: 0.5 }] });
    }
    let [length, worth] = [0, 0];
    for (const [place, share] of Object.entries({ own: 1, host: 0.75, disk: 0.5 })) {
      const from = length;
      while (held[place].has(CHAIN[length])) length++;
      worth += Math.round(share * (length - from));
    }
    const hashes = () => BigUint64Array.from(CHAIN);
    expect(view.tiers.withSavings(view.overlaps({ tokenCount: 32, hashes }).blocks, hashes)[target.column]).toBe(worth);
  };
  fc.assert(fc.property(fc.array(fc.array(change)), fc.constantFrom(8, 65_536), property));
});

test("vLLM's offloaded blocks are named while its cache has them, and outlive their eviction from it", () => {
  const map = new BlockMap(2, 100);
  const hashes = blockHashes([1, 2, 3, 4], 2);
  // As its offloading connector sends them: with no tokens, and no block size.
  const offloaded = (medium, key) => ({
    type: "BlockStored",
    medium,
    block_hashes: [key],
    token_ids: [],
    block_size: 0,
  });
  map.apply([{ type: "BlockStored", block_hashes: ["a", "b"], token_ids: [1, 2, 3, 4], block_size: 2 }]);
  const events = [
    offloaded("CPU", "b"),
    offloaded("CPU", "unknown"),
    { type: "BlockRemoved", block_hashes: ["b"] },
    offloaded("STORAGE", "b"),
    { type: "BlockRemoved", medium: "CPU", block_hashes: ["b"] },
  ];
  expect(map.apply(events)).toEqual([
    { kind: "stored", hashes: [hashes[1]], tier: "host" },
    { kind: "removed", hashes: [hashes[1]] },
    { kind: "stored", hashes: [hashes[1]], tier: "disk" },
    { kind: "removed", hashes: [hashes[1]], tier: "host" },
  ]);
});
