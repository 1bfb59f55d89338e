import { rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { StatorError } from "../../src/common/stator-error.js";
import { listTensors, readSlices, weightFiles } from "../../src/model/safetensors.js";
import { scratchFolder } from "../common/support/scratch-folder.js";
import { encodeSafetensors, frameSafetensors, type TestTensor } from "../support/safetensors-writer.js";
import { writeTinyCheckpoint } from "../support/tiny-checkpoint.js";

const tensor = fc
  .tuple(fc.constantFrom("F32", "F16", "BF16"), fc.array(fc.nat(4), { maxLength: 3 }))
  .chain(([dtype, shape]) => {
    const count = shape.reduce((product, size) => product * size, 1);
    return fc
      .int8Array({ minLength: count, maxLength: count })
      .map((levels): TestTensor => ({ dtype, shape, values: Float32Array.from(levels, (level) => level / 16) }));
  });
const tensors = fc.array(fc.tuple(fc.string(), tensor), { maxLength: 5 }).map((entries) => new Map(entries));

async function readBack(folder: string, bytes: Uint8Array, sliceLength = 5): Promise<Map<string, TestTensor>> {
  await writeFile(join(folder, "model.safetensors"), bytes);
  const read = new Map<string, TestTensor>();
  for (const [name, stored] of await listTensors(await weightFiles(folder))) {
    const values: number[] = [];
    for await (const slice of readSlices(stored, sliceLength)) values.push(...slice.values);
    read.set(name, { dtype: stored.dtype, shape: stored.shape, values: Float32Array.from(values) });
  }
  return read;
}

/** Damage may leave a valid file. Anything else must be an error that names the file. */
async function expectReadOrRefused(folder: string, bytes: Uint8Array): Promise<void> {
  const outcome = await readBack(folder, bytes).catch((error: unknown) => error);
  if (outcome instanceof Map) {
    for (const { shape, values } of outcome.values() as Iterable<TestTensor>) {
      expect(values).toHaveLength(shape.reduce((product, size) => product * size, 1));
    }
  } else {
    expect(outcome).toBeInstanceOf(StatorError);
    expect(outcome).toHaveProperty("message", expect.stringContaining("model.safetensors"));
  }
}

test("reads back any tensors, in slices of any length", async () => {
  const folder = scratchFolder();
  await fc.assert(
    fc.asyncProperty(tensors, fc.integer({ min: 1, max: 70 }), async (written, sliceLength) => {
      expect(await readBack(folder, encodeSafetensors(written), sliceLength)).toEqual(written);
    }),
  );
});

test.each([
  ["F16", [0x3c00, 0xc000, 0x7bff, 0x0001, 0x8000, 0xfc00, 0x7e00], [1, -2, 65504, 2 ** -24, -0, -1 / 0, Number.NaN]],
  ["BF16", [0x3f80, 0xc000, 0x4049, 0x0001, 0x8000, 0x7f80], [1, -2, 3.140625, 2 ** -133, -0, 1 / 0]],
])("decodes the edges of %s", async (dtype, bits, expected) => {
  const header = { x: { dtype, shape: [bits.length], data_offsets: [0, 2 * bits.length] } };
  const read = await readBack(scratchFolder(), frameSafetensors(header, new Uint8Array(Uint16Array.from(bits).buffer)));
  expect([...read.get("x")!.values]).toEqual(expected);
});

test("refuses a file that is cut anywhere", async () => {
  const folder = scratchFolder();
  await fc.assert(
    fc.asyncProperty(tensors, fc.nat(), async (written, cut) => {
      const bytes = encodeSafetensors(written);
      await expect(readBack(folder, bytes.subarray(0, cut % bytes.length))).rejects.toThrow("is corrupt");
    }),
  );
});

test("survives any bytes overwritten", async () => {
  const folder = scratchFolder();
  const edits = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { minLength: 1, maxLength: 3 });
  const property = fc.asyncProperty(tensors, edits, async (written, damage) => {
    const bytes = encodeSafetensors(written);
    for (const [position, byte] of damage) bytes[position % bytes.length] = byte;
    await expectReadOrRefused(folder, bytes);
  });
  await fc.assert(property, { numRuns: 300 });
});

test("survives any JSON in the header", async () => {
  const folder = scratchFolder();
  const sizes = fc.array(fc.oneof(fc.nat(8), fc.maxSafeInteger(), fc.double()), { maxLength: 3 });
  const entry = fc.record({
    dtype: fc.oneof(fc.constant("F32"), fc.jsonValue()),
    shape: fc.oneof(sizes, fc.jsonValue()),
    data_offsets: fc.oneof(fc.constant([0, 8]), sizes, fc.jsonValue()),
  });
  const header = fc.oneof(fc.jsonValue(), fc.dictionary(fc.string(), entry, { minKeys: 1, maxKeys: 2 }));
  await fc.assert(
    fc.asyncProperty(header, (json) => expectReadOrRefused(folder, frameSafetensors(json, new Uint8Array(8)))),
    { numRuns: 300 },
  );
});

const pair = { dtype: "F32", shape: [2], data_offsets: [0, 8] };
test.each([
  [Buffer.from("version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer"],
  [Buffer.alloc(16, 0xff), "at most 100000000 bytes, got 18446744073709551615"],
  [frameSafetensors({ x: { ...pair, dtype: "I8" } }, new Uint8Array(8)), '"x" must be F32, F16 or BF16, got "I8"'],
  [frameSafetensors({ x: { ...pair, shape: [3] } }, new Uint8Array(8)), '"x" needs 12 bytes'],
  [frameSafetensors({ x: pair, y: pair }, new Uint8Array(16)), '"y" overlaps'],
])("says what is wrong (%#)", async (bytes, message) => {
  await expect(readBack(scratchFolder(), bytes)).rejects.toThrow(message);
});

test("names missing weights, a missing shard, and a tensor in two shards", async () => {
  const folder = scratchFolder();
  await expect(weightFiles(folder)).rejects.toThrow("has neither model.safetensors nor");
  await writeTinyCheckpoint(folder, { shards: 2 });
  const [first, second] = await weightFiles(folder);
  await expect(listTensors([first!, first!])).rejects.toThrow("is also in");
  await rm(second!);
  await expect(weightFiles(folder)).rejects.toThrow("model-2-of-2.safetensors is missing");
});

test.each(["../other.safetensors", "/other.safetensors", "model.bin", 3])("refuses %j as a shard", async (shard) => {
  const folder = scratchFolder();
  await writeFile(join(folder, "model.safetensors.index.json"), JSON.stringify({ weight_map: { x: shard } }));
  await expect(weightFiles(folder)).rejects.toThrow("must be a .safetensors file in the same folder");
});
