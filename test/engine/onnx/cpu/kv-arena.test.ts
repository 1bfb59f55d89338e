import fc from "fast-check";
import { expect, test } from "vitest";
import { KvArena } from "../../../../src/engine/onnx/cpu/kv-arena.js";

const SHAPE = { layers: 1, kvHeads: 2, headSize: 2 };
const ARENA_TOKENS = 60;

/** Unique to its place, and exact in 32 bits. */
const mark = (sequence: number, plane: number, head: number, index: number): number =>
  1 + index + 100_000 * (head + 2 * (plane + 2 * sequence));

/** Visits each head of a sequence through the view that the graph gets of `batch`. */
function* heads(arena: KvArena, batch: number[], sequence: number): Generator<[number, number, Float32Array]> {
  const { planes, capacity } = arena.rows(batch);
  const floats = capacity * SHAPE.headSize;
  for (const [index, plane] of planes.entries()) {
    for (let head = 0; head < SHAPE.kvHeads; head++) {
      const start = (batch.indexOf(sequence) * SHAPE.kvHeads + head) * floats;
      yield [index, head, plane.subarray(start, start + floats)];
    }
  }
}

function write(arena: KvArena, batch: number[], sequence: number, from: number, to: number): void {
  for (const [plane, head, values] of heads(arena, batch, sequence)) {
    for (let index = from * SHAPE.headSize; index < to * SHAPE.headSize; index++) {
      values[index] = mark(sequence, plane, head, index);
    }
  }
}

function isIntact(arena: KvArena, sequence: number, length: number): boolean {
  const floats = length * SHAPE.headSize;
  return [...heads(arena, [sequence], sequence)].every(
    ([plane, head, values]) =>
      values.length >= floats &&
      values.subarray(0, floats).every((value, index) => value === mark(sequence, plane, head, index)),
  );
}

test("every sequence keeps its contents through any growth, batching and release", () => {
  const growth = fc.oneof({ weight: 3, arbitrary: fc.constant(1) }, fc.integer({ min: 2, max: 30 }));
  const step = fc.record({
    released: fc.uniqueArray(fc.nat(9), { maxLength: 3 }),
    grown: fc.uniqueArray(fc.tuple(fc.nat(9), growth), { selector: ([sequence]) => sequence }),
  });
  const property = fc.property(fc.array(step, { maxLength: 40, size: "max" }), (steps) => {
    const arena = new KvArena(SHAPE, ARENA_TOKENS);
    let lengths = new Map<number, number>();
    for (const { released, grown } of steps) {
      for (const sequence of released) {
        arena.release(sequence);
        lengths.delete(sequence);
      }
      const demands = grown.flatMap(([sequence, added]) => {
        const length = (lengths.get(sequence) ?? 0) + added;
        const after = new Map(lengths).set(sequence, length);
        if (!arena.fits(after.size, Math.max(...after.values()))) return [];
        lengths = after;
        return [{ sequence, length, added }];
      });
      const batch = demands.filter(({ added }) => added === 1).map(({ sequence }) => sequence);
      arena.arrange(demands, batch);
      batch.sort((a, b) => arena.rowOf(a) - arena.rowOf(b));
      for (const { sequence, length, added } of demands) {
        write(arena, added === 1 ? batch : [sequence], sequence, length - added, length);
      }
      expect([...lengths].filter(([sequence, length]) => !isIntact(arena, sequence, length))).toEqual([]);
    }
  });
  fc.assert(property, { numRuns: 300 });
});

test("rows longer than the swap buffer change places whole", () => {
  const lengths = [20_000, 19_000, 9_000];
  const arena = new KvArena(SHAPE, 60_000);
  arena.arrange(
    lengths.map((length, sequence) => ({ sequence, length })),
    [],
  );
  for (const [sequence, length] of lengths.entries()) write(arena, [sequence], sequence, 0, length);
  arena.arrange([], [0, 2]);
  expect(Math.abs(arena.rowOf(0) - arena.rowOf(2))).toBe(1);
  expect(lengths.map((length, sequence) => isIntact(arena, sequence, length))).toEqual([true, true, true]);
});

test("a block is laid out as [plane, head, token, head size], and restores into any row", () => {
  const arena = new KvArena(SHAPE, ARENA_TOKENS);
  arena.arrange(
    [0, 1].map((sequence) => ({ sequence, length: 4 })),
    [],
  );
  write(arena, [1], 1, 0, 4);
  const block = new Float32Array(16);
  arena.saveBlock(1, 2, block);
  const expected = [0, 1].flatMap((plane) =>
    [0, 1].flatMap((head) => [4, 5, 6, 7].map((i) => mark(1, plane, head, i))),
  );
  expect([...block]).toEqual(expected);

  arena.restoreBlock(0, 2, block);
  expect([...heads(arena, [0], 0)].flatMap(([, , values]) => [...values.subarray(4, 8)])).toEqual(expected);
});
