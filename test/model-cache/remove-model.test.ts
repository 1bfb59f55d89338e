import { existsSync, linkSync, mkdirSync, readdirSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import fc from "fast-check";
import { afterEach, expect, test, vi } from "vitest";
import { isMarked, markForLife, markWhile, whileUnmarked } from "../../src/common/use-mark.js";
import { cachedModels } from "../../src/model-cache/inventory.js";
import { listModels } from "../../src/model-cache/list-models.js";
import { findModel, removeModel } from "../../src/model-cache/remove-model.js";
import { scratchFolder } from "../common/support/scratch-folder.js";

const OLD = "cache/models/v3/old-0123456789ab";

afterEach(() => vi.unstubAllEnvs());

/** Both caches, with files of these sizes. */
function caches(sizes: Record<string, number>): string {
  const home = scratchFolder();
  vi.stubEnv("STATOR_CACHE", join(home, "cache"));
  vi.stubEnv("HF_HUB_CACHE", join(home, "hub"));
  for (const [file, size] of Object.entries(sizes)) {
    mkdirSync(dirname(join(home, file)), { recursive: true });
    writeFileSync(join(home, file), Buffer.alloc(size));
  }
  return home;
}

const remove = async (name: string) => removeModel(await findModel(name, await cachedModels()));

test("caches that do not exist are empty, and a listing does not make them", async () => {
  const home = caches({});
  expect([await listModels(), readdirSync(home)]).toEqual([[], []]);
});

test("what has no manifest, is half-finished or is of another version shows, and goes", async () => {
  const home = caches({
    [`${OLD}-text-q4/weights.bin`]: 1,
    [`${OLD}-text-q4.lock`]: 0,
    [`${OLD}-text-q4-for-89abcdef/graph.onnx`]: 20,
    [`${OLD}-vision-q8/weights.bin`]: 300,
    [`${OLD}-text-f32.partial/weights.bin`]: 4000,
    "cache/models/v2/odd/weights.bin": 5,
    "hub/models--acme--half/blobs/abc.incomplete": 6,
    "hub/datasets--acme--rows/blobs/abc": 7,
  });
  const listed = await listModels();
  expect(listed).toMatchObject([
    { name: "acme/half", downloadedBytes: 6, download: { unfinished: true, commits: [] } },
    { name: "odd", convertedBytes: 5, precisions: [] },
    { name: "old-0123456789ab", convertedBytes: 4321, precisions: ["q4"], download: null, inUse: false },
  ]);
  expect(listed[2].conversions.filter(({ unfinished }) => unfinished)).toMatchObject([{ precision: "f32" }]);
  for (const { name, downloadedBytes: downloaded, convertedBytes: converted } of listed) {
    expect(await remove(name)).toEqual({ downloaded, converted });
  }
  expect(readdirSync(join(home, "cache/models/v3"))).toEqual([]);
  expect(readdirSync(join(home, "hub")).sort()).toEqual([".locks", "datasets--acme--rows"]);
});

test("a hard link counts once, and a link out of a cache is neither counted nor followed", async () => {
  const home = caches({
    "hub/models--a--b/blobs/x": 10,
    "outside/snapshots/c/x": 100,
    [`${OLD}-text-q8/weights.bin`]: 1,
  });
  linkSync(join(home, "hub/models--a--b/blobs/x"), join(home, "hub/models--a--b/y"));
  for (const link of ["hub/models--a--b/snapshots", "hub/models--a--moved", `${OLD}-text-q4`, `${OLD}-text-q8/x`]) {
    symlinkSync(join(home, "outside"), join(home, link), "junction");
  }
  expect(await remove("a/b")).toEqual({ downloaded: 10, converted: 0 });
  expect(await remove("a/moved")).toEqual({ downloaded: 0, converted: 0 });
  expect(await remove("old-0123456789ab")).toEqual({ downloaded: 0, converted: 1 });
  expect([await listModels(), existsSync(join(home, "outside/snapshots/c/x"))]).toEqual([[], true]);
});

test("no path or pattern names a model", async () => {
  const home = caches({ "hub/models--acme--tiny/blobs/x": 1, [`${OLD}-text-q8/weights.bin`]: 1 });
  const models = await cachedModels();
  const piece = fc.constantFrom("", ".", "..", "*", "~", home, "hub", "cache", "models--acme--tiny", "acme", "v3");
  await fc.assert(
    fc.asyncProperty(fc.array(piece, { maxLength: 4 }), async (pieces) => {
      await expect(findModel(pieces.join("/"), models)).rejects.toThrow("is not in the caches");
    }),
  );
});

test.each([
  ["acme/tyni", "did you mean acme/tiny?"],
  ["ACME/tiny@main", "did you mean acme/tiny?"],
  ["smollm2", "did you mean HF/SmolLM2-135M or HF/SmolLM2-360M?"],
  ["whisper", "`stator models list` shows what is"],
])("%s gets the nearest names", async (given, hint) => {
  const names = ["acme--tiny", "HF--SmolLM2-135M", "HF--SmolLM2-360M"];
  caches(Object.fromEntries(names.map((name) => [`hub/models--${name}/refs/main`, 1])));
  await expect(remove(given)).rejects.toThrow(`"${given}" is not in the caches; ${hint}`);
});

test("a process that wants a model waits for its removal, and then keeps the next one away", async () => {
  const mark = join(scratchFolder(), "mark");
  const events = [];
  let marking: Promise<unknown>;
  await whileUnmarked([mark], async () => {
    marking = markForLife(mark).then(() => events.push("marked"));
    await new Promise((resolve) => setTimeout(resolve, 120));
    events.push("removed");
  });
  await marking;
  await whileUnmarked([mark], async () => events.push("removed again"));
  expect(events).toEqual(["removed", "marked"]);
});

test("the mark of a process that only looks at a model ends by itself", async () => {
  const mark = join(scratchFolder(), "mark");
  vi.useFakeTimers({ toFake: ["setTimeout"] });
  try {
    await markWhile(mark, async () => {});
    expect(await isMarked(mark)).toBe(true);
    vi.runAllTimers();
    expect(await isMarked(mark)).toBe(false);
  } finally {
    vi.useRealTimers();
  }
});

test("a mark that cannot be written stops nothing", async () => {
  const home = caches({ file: 0 });
  expect(await markWhile(join(home, "file", "mark"), async () => "opened")).toBe("opened");
});
