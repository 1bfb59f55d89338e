import { decode, encode } from "@msgpack/msgpack";
import fc from "fast-check";
import { describe, expect, onTestFinished, test } from "vitest";
import * as zeromq from "zeromq";
import { hashedSalt } from "../../../../src/engine/outside/body-fields.js";
import { BlockMap } from "../../../../src/engine/outside/events/block-map.js";
import { decodeBatch } from "../../../../src/engine/outside/events/event-batch.js";
import { EventFeed } from "../../../../src/engine/outside/events/event-feed.js";
import { blockHashes } from "../../../../src/kv/block-hash.js";
import { DEFAULT_CACHE_KEY } from "../../../../src/kv/cache-key.js";
import traffic from "../../../fixtures/vllm/traffic.json" with { type: "json" };
import { range } from "../../../support/sim-scheduler.js";
import { EventSockets } from "./support/replayer.js";

const stored = (keys, parent, tokens, more = {}) => ({
  type: "BlockStored",
  block_hashes: keys,
  parent_block_hash: parent,
  token_ids: tokens,
  block_size: 2,
  ...more,
});
const removed = (keys, more = {}) => ({ type: "BlockRemoved", block_hashes: keys, ...more });

/** A BlockMap, and the set of hashes that a router would make of its changes. */
function followed(capacity = 1000, blockSize = 2) {
  const map = new BlockMap(blockSize, capacity);
  const cached = new Set();
  const apply = (...events) => {
    for (const { kind, hashes = [] } of map.apply(events)) {
      if (kind === "cleared") cached.clear();
      for (const hash of hashes) cached[kind === "stored" ? "add" : "delete"](hash);
    }
    return [...cached];
  };
  return { map, apply };
}

describe("decoding", () => {
  test("recorded events mean the same as tagged arrays, with digests for hashes and no trailing fields", () => {
    const payloads = traffic[1].flatMap(({ messages }) => messages.map((frames) => Buffer.from(frames[2], "base64")));
    const digest = (hash) => (hash === null ? null : Buffer.from(hash.toString(16).padStart(64, "0"), "hex"));
    // In the order of vLLM 0.10.2's classes.
    const asArray = (event) =>
      event.type === "BlockRemoved"
        ? [event.type, event.block_hashes.map(digest)]
        : [event.type, event.block_hashes.map(digest), digest(event.parent_block_hash), event.token_ids, 32, null];
    const [modern, older] = [followed(1000, 32), followed(1000, 32)];
    const seen = new Set();
    for (const payload of payloads) {
      const [time, events] = decode(payload, { useBigInt64: true });
      // Its salt shows only in the later fields.
      if (events.some(({ extra_keys }) => extra_keys?.some(Boolean))) break;
      for (const { type } of events) seen.add(type);
      expect(older.apply(...decodeBatch(encode([time, events.map(asArray)])))).toEqual(
        modern.apply(...decodeBatch(payload)),
      );
    }
    expect([[...seen], modern.map.size > 10]).toEqual([["BlockStored", "BlockRemoved"], true]);
  });

  test("unknown events are skipped, and a damaged message throws or gives events that apply", () => {
    const events = [["BlockMoved", 1], { type: "constructor" }, ["AllBlocksCleared"]];
    expect(decodeBatch(encode([0, events, 0]))).toEqual([{ type: "AllBlocksCleared" }]);
    const whole = encode([0, [stored([1, 2], null, range(4)), removed([2])]]);
    fc.assert(
      fc.property(fc.nat(whole.length - 1), fc.nat(255), (at, byte) => {
        let events;
        try {
          events = decodeBatch(whole.with(at, byte));
        } catch {
          return;
        }
        expect(followed().apply(...events).length).toBeLessThanOrEqual(2);
      }),
    );
  });
});

describe("the block map", () => {
  const hashes = blockHashes(range(8), 2);

  test("chains blocks across events, and keeps a block until its last copy goes", () => {
    const { apply } = followed();
    expect(apply(stored(["a", "b"], null, range(4)), stored(["c"], "b", [4, 5]))).toEqual(hashes.slice(0, 3));
    expect(apply(stored(["c"], "b", [4, 5]), removed(["c", "unknown"]))).toEqual(hashes.slice(0, 3));
    expect(apply(removed(["c"]))).toEqual(hashes.slice(0, 2));
    expect(apply({ type: "AllBlocksCleared" }, stored(["c"], "b", [4, 5]))).toEqual([]);
  });

  test.each([
    ["a LoRA adapter", { lora_id: 1 }],
    ["an adapter known by name", { lora_name: "legal" }],
    ["an unknown salt", { extra_keys: [["another client's"]] }],
    ["a picture", { extra_keys: [[["picture", 0]]] }],
    ["an offloading tier", { medium: "CPU" }],
    ["a sliding window's cache", { group_idx: 1, kv_cache_spec_kind: "sliding_window" }],
    ["another size", { block_size: 1 }],
  ])("leaves out the blocks of %s, and those after them", (_, more) => {
    expect(followed().apply(stored(["a"], null, [0, 1], more), stored(["b"], "a", [2, 3]))).toEqual([]);
  });

  test("without extra keys, an adapter's blocks are told by the prompts that had an adapter", () => {
    const { map, apply } = followed();
    const cacheKey = { salt: "", adapter: "digest" };
    for (const key of [cacheKey, DEFAULT_CACHE_KEY]) map.expect({ tokens: range(5), cacheKey: key });
    const own = blockHashes(range(4), 2, cacheKey);
    expect(apply(stored(["a"], null, [0, 1], { lora_id: 1 }), stored(["b"], "a", [2, 3], { lora_id: 1 }))).toEqual(own);
    expect(apply(stored(["c"], null, [0, 1]))).toEqual([...own, hashes[0]]);
  });

  test("an eviction from another cache leaves this one's block", () => {
    const events = [stored(["a"], null, [0, 1]), removed(["a"], { medium: "CPU" }), removed(["a"], { group_idx: 1 })];
    expect(followed().apply(...events)).toEqual(hashes.slice(0, 1));
  });

  test("finds a salt from the event, or else from the prompts unless they disagree", () => {
    const root = (more = {}) => stored(["a"], null, [0, 1], more);
    const cachedAfter = (salts, event) => {
      const { map, apply } = followed();
      for (const salt of salts) map.expect({ tokens: range(5), cacheKey: { salt } });
      return apply(event, stored(["b"], "a", [2, 3]));
    };
    const salted = blockHashes(range(4), 2, { salt: "x" });
    expect(cachedAfter(["x", "y"], root({ extra_keys: [[hashedSalt({ salt: "x" })]] }))).toEqual(salted);
    expect(cachedAfter(["x"], root())).toEqual(salted);
    expect(cachedAfter(["x", ""], root())).toEqual([]);
  });

  test("ancestors that were never seen come and go with the parent, unless two prompts could be meant", () => {
    const { map, apply } = followed();
    map.expect({ tokens: range(9), cacheKey: DEFAULT_CACHE_KEY });
    expect(apply(stored(["d"], "c", [6, 7]))).toEqual(hashes);
    expect(apply(removed(["d", "c"]))).toEqual([]);
    map.expect({ tokens: [9, 9, 6, 7, 8], cacheKey: DEFAULT_CACHE_KEY });
    expect(apply(stored(["d"], "c", [6, 7]))).toEqual([]);
  });

  test("forgets its oldest blocks at its capacity, and says so", () => {
    expect(followed(3).apply(stored(["a", "b", "c", "d"], null, range(8)))).toEqual(hashes.slice(1));
  });
});

describe("the feed", () => {
  const batch = (name) => encode([0, [removed([name])]]);
  /** Batches are told apart by number, and a clearing shows as "lost". */
  async function startFeed(sockets, hasReplay) {
    const { events, replay } = await sockets.open();
    const [seen, warnings] = [[], []];
    const feed = new EventFeed(
      zeromq,
      { events, replay: hasReplay ? replay : undefined },
      {
        onEvents: ([event]) => seen.push(event.type === "AllBlocksCleared" ? "lost" : Number(event.block_hashes[0])),
        warn: (message) => warnings.push(message),
      },
    );
    onTestFinished(() => [feed.close(), sockets.close()]);
    await feed.start();
    await sockets.subscribed;
    return { seen, warnings };
  }

  test.each([true, false])("replays what came before it, and what it missed (topic: %s)", async (replaysTopic) => {
    const sockets = Object.assign(new EventSockets(), { replaysTopic, history: [batch(0)] });
    const { seen } = await startFeed(sockets, true);
    expect(seen).toEqual([0]);
    sockets.history.push(batch(1), batch(2));
    await sockets.publish(batch(3));
    await sockets.publish(batch(4));
    await expect.poll(() => seen).toEqual([0, 1, 2, 3, 4]);
    // One that the replay no longer has.
    sockets.history.push(undefined, batch(6));
    await sockets.publish(batch(7));
    await expect.poll(() => seen.slice(5)).toEqual(["lost", 6, 7]);
  });

  test("a gap, a restart and a message that cannot be read each lose the cache", async () => {
    const sockets = new EventSockets();
    const { seen, warnings } = await startFeed(sockets, false);
    await sockets.publish(batch(0));
    sockets.history.push(batch(1));
    await sockets.publish(batch(2));
    sockets.history = [];
    for (const payload of [batch(10), Buffer.from("noise"), batch(12)]) await sockets.publish(payload);
    await expect.poll(() => seen).toEqual([0, "lost", 2, "lost", 10, "lost", 12]);
    expect(warnings).toEqual(["cannot read a KV event from vLLM"]);
  });
});
