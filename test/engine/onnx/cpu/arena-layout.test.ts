import fc from "fast-check";
import { expect, test, vi } from "vitest";
import { ArenaLayout, type NextLength } from "../../../../src/engine/onnx/cpu/arena-layout.js";

function layoutOf(tokens: number) {
  const storage = { swap: vi.fn(), resize: vi.fn() };
  return { layout: new ArenaLayout(tokens, storage), storage };
}

const range = (count: number): number[] => Array.from({ length: count }, (_, index) => index);
const demands = (count: number, length: number): NextLength[] => range(count).map((sequence) => ({ sequence, length }));

test("whatever fits gets distinct rows inside the arena, with the batch side by side", () => {
  const step = fc.record({ count: fc.integer({ min: 1, max: 12 }), length: fc.integer({ min: 1, max: 200 }) });
  const steps = fc.array(fc.tuple(step, fc.subarray(range(12), { minLength: 1 })), { minLength: 1 });
  const property = fc.property(steps, (plan) => {
    const { layout } = layoutOf(200);
    for (const [{ count, length: wish }, chosen] of plan) {
      const length = Math.min(wish, Math.floor(200 / count));
      for (const sequence of range(12)) {
        if (sequence >= count || layout.lengthOf(sequence)! > length) layout.release(sequence);
      }
      const batch = chosen.filter((sequence) => sequence < count);
      layout.arrange(demands(count, length), batch);

      const rows = range(count).map((sequence) => layout.rowOf(sequence));
      expect(new Set(rows).size).toBe(count);
      expect(layout.capacity).toBeGreaterThanOrEqual(length);
      expect((Math.max(...rows) + 1) * layout.capacity).toBeLessThanOrEqual(200);
      const batchRows = batch.map((sequence) => rows[sequence]!).sort((a, b) => a - b);
      expect(batchRows).toEqual(range(batch.length).map((index) => batchRows[0]! + index));
    }
  });
  fc.assert(property, { numRuns: 300 });
});

test("one sequence may take the whole arena, and no more", () => {
  const { layout } = layoutOf(100);
  expect([layout.fits(1, 100), layout.fits(1, 101), layout.fits(3, 33), layout.fits(3, 34)]).toEqual([
    true,
    false,
    true,
    false,
  ]);
  expect(() => layout.arrange(demands(3, 34), [])).toThrow("3 sequences of up to 34 tokens do not fit an arena of 100");
});

test("a row's capacity follows the sequences, not the size of the arena", () => {
  const { layout } = layoutOf(1_000_000);
  layout.arrange(demands(1, 100), []);
  expect(layout.capacity).toBeLessThanOrEqual(200);
});

test("a steady batch that grows until the arena is full swaps nothing and rarely resizes", () => {
  const { layout, storage } = layoutOf(32_768);
  for (let length = 1; length <= 4096; length++) layout.arrange(demands(8, length), range(8));
  expect(storage.swap).not.toHaveBeenCalled();
  expect(storage.resize.mock.calls.length).toBeLessThan(25);
});

test("a sequence that leaves the middle of a batch costs one move", () => {
  const { layout, storage } = layoutOf(1000);
  layout.arrange(demands(8, 10), range(8));
  layout.release(3);
  layout.arrange([], [0, 1, 2, 4, 5, 6, 7]);
  expect(storage.swap).toHaveBeenCalledOnce();
});
