import { basename } from "node:path";
import { afterEach, expect, test, vi } from "vitest";
import { AdapterSet } from "../../../src/worker/adapters/adapter-set.js";
import { scratchFolder } from "../../common/support/scratch-folder.js";
import { writeAdapter } from "../../support/peft-adapter.js";

afterEach(() => vi.useRealTimers());

/** Each adapter's digest is the name of its folder. */
function openSet(maxLoras: number) {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  const [folder, freed] = [scratchFolder(), []];
  const load = async (path) => ({ digest: basename(path), free: async () => void freed.push(basename(path)) });
  const set = new AdapterSet("base", { load }, { maxLoras });
  return {
    set,
    freed,
    add: (name, digest, more = {}) => set.load({ name, path: writeAdapter(`${folder}/${digest}`, "default"), ...more }),
    has: (adapterDigest) => set.find({ model: "", adapterDigest }) !== undefined,
  };
}

test("an adapter outlasts its last name for requests that are on their way, and is then freed", async () => {
  const { set, add, has, freed } = openSet(4);
  await add("a", "one");
  await add("b", "one");
  await add("a", "two");
  await set.unload("a");
  await add("c", "three");
  await set.unload("c");
  await add("d", "three");
  expect([has("two"), set.find({ model: "a", adapterDigest: "" })]).toEqual([true, undefined]);
  await vi.advanceTimersByTimeAsync(10_000);
  expect([["one", "two", "three"].map(has), freed]).toEqual([[true, false, true], ["two"]]);
});

test("bounds the adapters that have names, and those that have lost them", async () => {
  const { set, add } = openSet(1);
  await add("a", "one");
  await expect(add("b", "two")).rejects.toThrow("at its limit of 1 adapters");
  await add("a", "two");
  await add("a", "three");
  await expect(add("a", "four")).rejects.toThrow("2 adapters are still being unloaded");
  await vi.advanceTimersByTimeAsync(10_000);
  await expect(add("a", "four", { digest: "five" })).rejects.toThrow('must have the digest "five", got "four"');
  expect(set.entries).toMatchObject([{ name: "a", digest: "three" }]);
});
