import { existsSync } from "node:fs";
import { readdir, readFile, rm, stat, truncate, utimes, writeFile } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { describe, expect, test, vi } from "vitest";
import type { Progress } from "../../../../src/common/progress.js";
import { convertCheckpoint } from "../../../../src/engine/onnx/convert/convert.js";
import { runScript } from "../../../common/support/run-script.js";
import { scratchFolder } from "../../../common/support/scratch-folder.js";
import type { TestTensor } from "../../../support/safetensors-writer.js";
import { type TinyCheckpointOptions, writeTinyCheckpoint } from "../../../support/tiny-checkpoint.js";
import { convertTiny, largestError, tinyLogits, useScratchCache } from "../support/tiny-model.js";

const CONVERT_SCRIPT = new URL("../support/convert-script.ts", import.meta.url);
const F32 = { precision: "f32" } as const;
const EMBEDDING = "model.embed_tokens.weight";
const UP = "model.layers.1.mlp.up_proj.weight";

type Tensors = Map<string, TestTensor>;

async function fingerprintOf(...args: Parameters<typeof convertTiny>): Promise<string> {
  return (await convertTiny(...args)).fingerprint;
}

/** The entry and its lock are all that should ever stay. */
async function expectNoLitter(graphPath: string): Promise<void> {
  const entry = dirname(graphPath);
  expect((await readdir(dirname(entry))).sort()).toEqual([basename(entry), `${basename(entry)}.lock`]);
  expect(await readdir(entry)).toHaveLength(3);
}

test("gives plain data, and reports progress up to the total", async () => {
  useScratchCache();
  const reports: Progress[] = [];
  const checkpoint = await writeTinyCheckpoint(scratchFolder());
  const model = await convertCheckpoint(checkpoint, { precision: "q8", onProgress: (report) => reports.push(report) });
  expect(structuredClone(model)).toStrictEqual(model);
  // Two layers of keys and values, for two heads of 16 floats.
  expect(model).toMatchObject({ architecture: { vocabSize: 100, contextLength: 256 } });
  expect(reports.filter(({ done, total }) => done >= total)).toEqual([reports.at(-1)]);
});

describe("the fingerprint", () => {
  // Workers exchange blocks only with equal fingerprints. These come from the release 9e3badd.
  test.each([
    ["llama3-rope-scaling", "f32", "160035cf335157dad662ea2d87d4e57f"],
    ["llama-untied", "q8", "7cae1494e3f6fe5a308645a05bd8ec74"],
    ["qwen2", "q8", "be251d4455ed711c623f4a38313bf1e1"],
    ["qwen3-biased", "q4", "55d6ce4e342b052d3ae72379b3b2cacd"],
  ])("of %s in %s is that of format version 3", async (model, precision, fingerprint) => {
    expect(await fingerprintOf({ model }, precision)).toBe(fingerprint);
  });

  test("ignores the folder, the sharding, and config values that change nothing", async () => {
    expect(await fingerprintOf({ shards: 3, config: { use_cache: false } })).toBe(await fingerprintOf({}));
  });

  test("changes with one weight, a config value, or the precision", async () => {
    const fingerprints = [
      await fingerprintOf({}),
      await fingerprintOf({ edit: (tensors) => tensors.get(UP)!.values.fill(0.5, -1) }),
      await fingerprintOf({ config: { rope_theta: 5 } }),
      await fingerprintOf({}, "q8"),
      await fingerprintOf({}, "q4"),
    ];
    expect(new Set(fingerprints).size).toBe(5);
  });
});

describe("the cache", () => {
  test("lies under XDG_CACHE_HOME unless STATOR_CACHE is set", async () => {
    const [cache, xdg] = [useScratchCache(), scratchFolder()];
    vi.stubEnv("XDG_CACHE_HOME", xdg);
    const checkpoint = await writeTinyCheckpoint(scratchFolder());
    expect((await convertCheckpoint(checkpoint, F32)).graphPath).toContain(join(cache, "models"));
    vi.stubEnv("STATOR_CACHE", "");
    expect((await convertCheckpoint(checkpoint, F32)).graphPath).toContain(join(xdg, "stator", "models"));
  });

  test("serves a second start without converting", async () => {
    useScratchCache();
    const checkpoint = await writeTinyCheckpoint(scratchFolder());
    const first = await convertCheckpoint(checkpoint, F32);
    const onProgress = vi.fn();
    expect(await convertCheckpoint(checkpoint, { ...F32, onProgress })).toEqual(first);
    expect(onProgress).not.toHaveBeenCalled();
  });

  test("serves a hub commit without opening its weights", async () => {
    useScratchCache();
    const checkpoint = { ...(await writeTinyCheckpoint(scratchFolder())), revision: "abc" };
    const first = await convertCheckpoint(checkpoint, F32);
    const weights = join(checkpoint.directory, "model.safetensors");
    await writeFile(weights, (await readFile(weights)).fill(0));
    expect(await convertCheckpoint(checkpoint, F32)).toEqual(first);
  });

  test("replaces the entry of a folder whose weights changed, even at the same size and time", async () => {
    useScratchCache();
    const folder = scratchFolder();
    const convert = async (seed: number) => {
      const checkpoint = await writeTinyCheckpoint(folder, { seed });
      await utimes(join(folder, "model.safetensors"), 1, 1);
      return convertCheckpoint(checkpoint, F32);
    };
    const [stale, fresh] = [await convert(1), await convert(0)];
    expect(largestError(await tinyLogits(fresh, 48), "llama-tied")).toBeLessThan(1e-4);
    expect(existsSync(stale.graphPath)).toBe(false);
    await expectNoLitter(fresh.graphPath);
  });

  test("replaces the entry of a folder whose config alone changed", async () => {
    useScratchCache();
    const checkpoint = await writeTinyCheckpoint(scratchFolder());
    const stale = await convertCheckpoint(checkpoint, F32);
    const path = join(checkpoint.directory, "config.json");
    await writeFile(path, JSON.stringify({ ...JSON.parse(await readFile(path, "utf8")), rope_theta: 5 }));
    expect((await convertCheckpoint(checkpoint, F32)).fingerprint).not.toBe(stale.fingerprint);
  });

  test("rebuilds an entry with any file truncated or missing", async () => {
    useScratchCache();
    const checkpoint = await writeTinyCheckpoint(scratchFolder());
    const entry = dirname((await convertCheckpoint(checkpoint, F32)).graphPath);
    for (const file of await readdir(entry)) {
      const path = join(entry, file);
      const whole = await readFile(path);
      for (const damage of [() => truncate(path, whole.length >> 1), () => rm(path)]) {
        await damage();
        await convertCheckpoint(checkpoint, F32);
        expect((await readFile(path)).equals(whole)).toBe(true);
      }
    }
  });

  test("recovers from conversions that were killed midway", async () => {
    useScratchCache();
    const checkpoint = await writeTinyCheckpoint(scratchFolder());
    for (let attempt = 0; attempt < 2; attempt++) {
      const script = runScript(CONVERT_SCRIPT, [checkpoint.directory, "hang"]);
      await expect.poll(script.output).toBe("midway\n");
      script.child.kill("SIGKILL");
      await script.exitCode;
    }
    const model = await convertCheckpoint(checkpoint, F32);
    expect(largestError(await tinyLogits(model, 48), "llama-tied")).toBeLessThan(1e-4);
    await expectNoLitter(model.graphPath);
  });

  test("has one of several processes convert while the others wait", async () => {
    useScratchCache();
    const checkpoint = await writeTinyCheckpoint(scratchFolder(), { config: { vocab_size: 50_000 } });
    const scripts = [1, 2, 3].map(() => runScript(CONVERT_SCRIPT, [checkpoint.directory]));
    await Promise.all(scripts.map(({ exitCode }) => exitCode));
    const { fingerprint, graphPath } = await convertCheckpoint(checkpoint, F32);
    const expected = [`built\n${fingerprint}\n`, `${fingerprint}\n`, `${fingerprint}\n`];
    expect(scripts.map((script) => script.output()).sort()).toEqual(expected.sort());
    await expectNoLitter(graphPath);
  });

  test("stores a tied table once", async () => {
    const sizeOf = async (tied: boolean): Promise<number> => {
      const { graphPath } = await convertTiny({ config: { tie_word_embeddings: tied } });
      return (await stat(join(dirname(graphPath), "weights.bin"))).size;
    };
    expect((await sizeOf(false)) - (await sizeOf(true))).toBe(100 * 64 * 4);
  });
});

describe("a checkpoint's tensors", () => {
  const copy = (from: string, to: string) => (tensors: Tensors) => tensors.set(to, tensors.get(from)!);

  test.each<[string, (tensors: Tensors) => void]>([
    ["a copy of the tied table", copy(EMBEDDING, "lm_head.weight")],
    ["the tied table as the head alone", (tensors) => copy(EMBEDDING, "lm_head.weight")(tensors).delete(EMBEDDING)],
    ["rotary frequencies", copy("model.norm.weight", "model.layers.0.self_attn.rotary_emb.inv_freq")],
  ])("may hold %s", async (_, edit) => {
    expect(await fingerprintOf({ edit })).toBe(await fingerprintOf({}));
  });

  test("may hold a head of their own although the config ties it, which is then served", async () => {
    useScratchCache();
    const checkpoint = await writeTinyCheckpoint(scratchFolder(), { model: "llama-untied" });
    const untied = await convertCheckpoint(checkpoint, F32);
    const path = join(checkpoint.directory, "config.json");
    await writeFile(path, JSON.stringify({ ...JSON.parse(await readFile(path, "utf8")), tie_word_embeddings: true }));
    useScratchCache();
    const merged = await convertCheckpoint(checkpoint, F32);
    expect(largestError(await tinyLogits(merged, 48), "llama-untied")).toBeLessThan(1e-4);
    expect(merged.fingerprint).toBe(untied.fingerprint);
    const onProgress = vi.fn();
    expect(await convertCheckpoint(checkpoint, { ...F32, onProgress })).toEqual(merged);
    expect(onProgress).not.toHaveBeenCalled();
  });

  test("give another fingerprint if a tied head differs in its last value alone", async () => {
    const edit = (tensors: Tensors) => {
      const table = tensors.get(EMBEDDING)!;
      tensors.set("lm_head.weight", { ...table, values: table.values.slice().fill(9, -1) });
    };
    expect(await fingerprintOf({ edit })).not.toBe(await fingerprintOf({}));
  });

  test.each<[TinyCheckpointOptions, string]>([
    [{ edit: (tensors) => tensors.delete(UP) }, `tensor ${UP} is missing`],
    [{ edit: copy(UP, "model.layers.2.mlp.up_proj.weight") }, '"model.layers.2.mlp.up_proj.weight" has no place'],
    [{ edit: (tensors) => tensors.get(UP)!.shape.reverse() }, `${UP} must have shape [96,64], got [64,96]`],
    [{ edit: (tensors) => tensors.get(UP)!.values.fill(Number.NaN, -1) }, `${UP} holds NaN`],
    [{ config: { intermediate_size: 40 } }, "down_proj.weight has 40; use f32"],
    [
      {
        edit: (tensors) =>
          tensors.set("lm_head.weight", { dtype: "BF16", shape: [50, 64], values: new Float32Array(3200) }),
      },
      "lm_head.weight must have shape [100,64], got [50,64]",
    ],
  ])("are refused by name, leaving only the lock (%#)", async (options, message) => {
    const refusal = { name: "StatorError", message: expect.stringContaining(message) };
    await expect(convertTiny(options, "q8")).rejects.toMatchObject(refusal);
    const left = await readdir(process.env.STATOR_CACHE!, { recursive: true });
    expect(left.filter((path) => path.includes("-q8"))).toEqual([expect.stringMatching(/\.lock$/)]);
  });
});
