import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { prepack } from "../../../../src/engine/onnx/cpu/prepacked.js";
import { scratchFolder } from "../../../common/support/scratch-folder.js";
import { convertTiny, failOnWarning, TINY_REFERENCE, tinyLogits } from "../support/tiny-model.js";

test.each(TINY_REFERENCE.cases.map(({ model }) => model))("%s gives the same logits prepacked", async (name) => {
  for (const precision of ["f32", "q8", "q4"]) {
    const model = await convertTiny({ model: name }, precision);
    const saved = await prepack(model, failOnWarning);
    expect(await tinyLogits(model, 7, saved), precision).toEqual(await tinyLogits(model, 7));
  }
});

test("damaged prepacked weights are made again", async () => {
  const model = await convertTiny({}, "q8");
  const data = `${await prepack(model, failOnWarning)}.data`;
  writeFileSync(data, readFileSync(data).fill(0, 10_000));
  const warn = vi.fn();
  expect(await tinyLogits(model, 7, await prepack(model, warn))).toEqual(await tinyLogits(model, 7));
  expect(warn).toHaveBeenCalledExactlyOnceWith(expect.stringContaining("is damaged, so it is converted again"));
});

test("a cache that cannot be written is only a warning", async () => {
  const model = await convertTiny({}, "q8");
  const file = join(scratchFolder(), "file");
  writeFileSync(file, "");
  vi.stubEnv("STATOR_CACHE", file);
  const warn = vi.fn();
  expect(await prepack(model, warn)).toBeUndefined();
  expect(warn).toHaveBeenCalledExactlyOnceWith(expect.stringContaining("keeps a copy of the weights of its own"));
});
