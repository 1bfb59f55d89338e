import { expect, test } from "vitest";
import { BlockStore } from "../../../../src/engine/onnx/cpu/block-store.js";

const SHAPE = { layers: 3, kvHeads: 8, headSize: 128 };
const BLOCK_FLOATS = 2 * 3 * 8 * 128 * 16;

test("each slot has a whole block of its own, across slabs", () => {
  const store = new BlockStore(SHAPE, { blockSize: 16, blockCount: 1000 });
  const slots = Array.from({ length: 1000 }, (_, slot) => slot);
  expect(store.block(999).buffer).not.toBe(store.block(0).buffer);
  for (const slot of slots) store.block(slot).fill(slot, 0, 1).fill(slot, -1);
  const ends = slots.map((slot) => [store.block(slot)[0], store.block(slot)[BLOCK_FLOATS - 1]]);
  expect(ends).toEqual(slots.map((slot) => [slot, slot]));
});

test.each([-1, 4, Number.NaN])("refuses slot %d", (slot) => {
  const store = new BlockStore(SHAPE, { blockSize: 16, blockCount: 4 });
  expect(() => store.block(slot)).toThrow(`from 0 to 3, got ${slot}`);
});
