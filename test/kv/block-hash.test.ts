import { readFileSync } from "node:fs";
import fc from "fast-check";
import { expect, test } from "vitest";
import { BlockHasher, blockHashes } from "../../src/kv/block-hash.js";
import { DEFAULT_CACHE_KEY } from "../../src/kv/cache-key.js";

const tokens = fc.array(fc.nat(2 ** 31 - 1), { maxLength: 80 });
const blockSize = fc.integer({ min: 1, max: 8 });

test("gives Dynamo's sequence hashes, for full blocks only", () => {
  expect(blockHashes([1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13], 4)).toEqual([
    14643705804678351452n,
    4945711292740353085n,
    12583592247330656132n,
  ]);
});

// The document's values come from Python's xxhash.
test("gives every vector in the specification", () => {
  const rows = [
    ...readFileSync("docs/reference/routing/kv-events.md", "utf8").matchAll(
      /^\| ([\d ]+) \| (\d+) \| (?:`(.+)` )?\| ([\d, ]+) \|$/gm,
    ),
  ];
  expect(rows).toHaveLength(3);
  for (const [, ids, size, salt = "", hashes] of rows) {
    expect(blockHashes(ids.split(" ").map(Number), Number(size), { salt }).join(", ")).toBe(hashes);
  }
});

test("an adapter's hashes are the specification's, and no salt gives them", () => {
  const hashesOf = (key) => blockHashes([1, 2, 3, 4, 5, 6, 7, 8], 4, key).join(", ");
  expect(readFileSync("docs/reference/routing/kv-events.md", "utf8")).toContain(
    hashesOf({ salt: "tenant-a", adapter: "0123abcd" }),
  );
  expect(hashesOf({ salt: "", adapter: "0123abcd" })).not.toBe(hashesOf({ salt: "0123abcd" }));
});

test("hashing a growing sequence equals hashing it whole", () => {
  fc.assert(
    fc.property(tokens, blockSize, fc.string(), (all, size, salt) => {
      const hasher = new BlockHasher(size, { salt });
      const hashes = [];
      for (let length = 0; length <= all.length; length++) hasher.extend(hashes, all.slice(0, length));
      expect(hashes).toEqual(blockHashes(all, size, { salt }));
    }),
  );
});

test("a changed token changes its block's hash and every later one, and no earlier one", () => {
  fc.assert(
    fc.property(tokens, blockSize, fc.nat(), (all, size, pick) => {
      fc.pre(all.length > 0);
      const at = pick % all.length;
      const changed = blockHashes(all.with(at, all[at] + 1), size);
      const same = blockHashes(all, size).map((hash, block) => hash === changed[block]);
      expect(same).toEqual(same.map((_, block) => block < Math.floor(at / size)));
    }),
  );
});

test("a file's hash changes the blocks that its span touches and those after, and no earlier one", () => {
  const hashesWith = (hash: bigint) =>
    blockHashes(Array(16).fill(7), 4, DEFAULT_CACHE_KEY, [{ offset: 7, length: 2, hash }]);
  expect(hashesWith(1n).map((hash, block) => hash === hashesWith(2n)[block])).toEqual([true, false, false, false]);
  // From Python's xxhash.
  expect(blockHashes([1, 2, 3, 4], 4, DEFAULT_CACHE_KEY, [{ offset: 1, length: 2, hash: 99n }])).toEqual([
    13948190333068975462n,
  ]);
});

test("different salts share no hash", () => {
  fc.assert(
    fc.property(tokens, blockSize, fc.string({ minLength: 1 }), (all, size, salt) => {
      const unsalted = new Set(blockHashes(all, size));
      expect(blockHashes(all, size, { salt }).filter((hash) => unsalted.has(hash))).toEqual([]);
    }),
  );
});
