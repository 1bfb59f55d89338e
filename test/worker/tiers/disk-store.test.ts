import {
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import fc from "fast-check";
import { afterAll, expect, onTestFinished, test } from "vitest";
import { DiskFolder } from "../../../src/worker/tiers/disk-folder.js";
import { DiskStore } from "../../../src/worker/tiers/disk-store.js";

const parent = mkdtempSync(join(tmpdir(), "stator-disk-"));
afterAll(() => rmSync(parent, { recursive: true }));
const newFolder = () => mkdtempSync(join(parent, "kv-"));
const KEY = { salt: "a" };
/** With its header, a file takes one page. */
const BLOCK_BYTES = 4064;
const blockOf = (hash: bigint) => new Uint8Array(BLOCK_BYTES).fill(Number(hash % 251n));
const filesIn = (folder: string) =>
  readdirSync(folder, { recursive: true })
    .map((name) => join(folder, name))
    .filter((path) => statSync(path).isFile());

async function open(folder: string, { pages = 100, writers = 1, fingerprint = "one", exactTurns = false } = {}) {
  const told = new Set();
  const tell = (kind, hashes) => {
    for (const hash of hashes) told[kind === "stored" ? "add" : "delete"](hash);
  };
  const layout = { fingerprint, blockSize: 16, blockBytes: BLOCK_BYTES, exactTurns };
  const store = await DiskStore.open(new DiskFolder(folder, pages * 4096, writers), layout, tell);
  onTestFinished(() => store.close());
  return Object.assign(store, { told });
}

test("a block opens in another process, but not for another salt, adapter or fingerprint", async () => {
  const folder = newFolder();
  const writer = await open(folder);
  for (const hash of [1n, 2n, 3n]) await writer.write(hash, KEY, blockOf(hash));
  const [reader, other] = [await open(folder), await open(folder, { fingerprint: "two" })];
  expect([reader.told, other.told]).toEqual([new Set([1n, 2n, 3n]), new Set()]);
  expect(await reader.read(1n, KEY)).toEqual(blockOf(1n));
  expect((await open(folder, { exactTurns: true })).told).toEqual(new Set());
  const strangers = [other.read(1n, KEY), reader.read(2n, { salt: "b" }), reader.read(3n, { ...KEY, adapter: "x" })];
  expect(await Promise.all(strangers)).toEqual([undefined, undefined, undefined]);
});

test("format 1 is as the manual says", async () => {
  const folder = newFolder();
  await (await open(folder)).write(255n, KEY, blockOf(255n));
  const [path] = filesIn(folder);
  // From Python's hashlib and xxhash.
  expect([path.slice(folder.length), readFileSync(path).subarray(0, 32).toString("hex")]).toEqual([
    "/stator-kv-v1/2559a88bdbf2f18497e9fbd8b000893d-4096/00000000000000ff",
    "53544b560100000076d95d92c8d473f158a281f64690131c92a2fdc5dde7b762",
  ]);
  expect([path, join(folder, "stator-kv-v1")].map((each) => statSync(each).mode & 0o777)).toEqual([0o600, 0o700]);
});

test("a file that is torn or damaged anywhere is a miss, and is removed", async () => {
  const folder = newFolder();
  const store = await open(folder);
  const property = async (at, isTorn) => {
    await store.write(7n, KEY, blockOf(7n));
    const [path] = filesIn(folder);
    const bytes = readFileSync(path);
    bytes[at] ^= 1;
    writeFileSync(path, isTorn ? bytes.subarray(0, at) : bytes);
    expect([await store.read(7n, KEY), filesIn(folder), store.told]).toEqual([undefined, [], new Set()]);
  };
  const places = fc.oneof(fc.nat(31), fc.nat(4095));
  await fc.assert(fc.asyncProperty(places, fc.boolean(), property), { numRuns: 40 });
});

test("workers of several models stay within the limit together, and touch no file of the user's", async () => {
  const property = async (runs) => {
    const folder = newFolder();
    writeFileSync(join(folder, "notes.txt"), "mine");
    const stores = [];
    for (const fingerprint of ["one", "one", "two"])
      stores.push(await open(folder, { pages: 60, writers: 3, fingerprint }));
    let [hash, most] = [0n, 0];
    for (const [writer, length] of runs) {
      for (let index = 0; index < length; index++) await stores[writer].write(++hash, KEY, blockOf(hash));
      most = Math.max(most, filesIn(folder).length - 1);
    }
    expect([most <= 60, readFileSync(join(folder, "notes.txt"), "utf8")]).toEqual([true, "mine"]);
  };
  const runs = fc.array(fc.tuple(fc.nat(2), fc.nat(25)), { minLength: 8, maxLength: 12 });
  await fc.assert(fc.asyncProperty(runs, property), { numRuns: 5 });
});

test("evicts the least recently used prefix, from its end", async () => {
  const store = await open(newFolder(), { pages: 20 });
  const [first, second, third] = [100n, 200n, 300n].map((base) =>
    Array.from({ length: 8 }, (_, at) => base + BigInt(at)),
  );
  const use = async (hashes) => {
    for (const hash of hashes.filter((each) => !store.has(each))) await store.write(hash, KEY, blockOf(hash));
    await store.touch(hashes);
    // A file system's clock may be this coarse.
    await new Promise((resolve) => setTimeout(resolve, 20));
  };
  for (const hashes of [first, second, first, third]) await use(hashes);
  const kept = second.filter((hash) => store.has(hash));
  expect([kept.length < 8, kept]).toEqual([true, second.slice(0, kept.length)]);
  expect(store.told).toEqual(new Set([...first, ...kept, ...third]));
});

test("refuses a folder that is a link to another place", async () => {
  const folder = newFolder();
  mkdirSync(join(folder, "elsewhere"));
  symlinkSync(join(folder, "elsewhere"), join(folder, "stator-kv-v1"));
  await expect(open(folder)).rejects.toThrow("must be a folder of this user's own");
});
