import type { Architecture } from "../../../model/decoder-spec.js";
import { mix32 } from "../../sampling/sampler.js";
import { DataType, GraphBuilder, tensorType } from "../convert/graph-builder.js";
import { loadRuntime } from "../runtime.js";
import { openGraph } from "./providers.js";
import { relativeError } from "./self-test.js";

const CONTEXT = 80;
/** A prompt, a short chunk and a decoded token each have a kernel of their own. */
const NEW_TOKENS = [70, 5, 1];
const TOLERANCE = 0.01;

type HeadShape = Pick<Architecture, "heads" | "kvHeads" | "headSize">;

/**
 * Compares the GPU's attention with plain arithmetic, and gives the largest error. A whole model's logits carry a few
 * percent of rounding, in which a fault here could hide.
 */
export async function testAttention(shape: HeadShape, blockSize: number): Promise<number> {
  const { Tensor } = await loadRuntime();
  const { heads, kvHeads, headSize } = shape;
  const blocks = Math.ceil(CONTEXT / blockSize);
  const kvWidth = kvHeads * headSize;
  const keys = noise(1, blocks * blockSize * kvWidth);
  const values = noise(2, keys.length);
  const integers = (...list: number[]): InstanceType<typeof Tensor> => new Tensor(Int32Array.from(list));
  const session = await openGraph(buildGraph(shape));
  let largest = 0;
  try {
    for (const count of NEW_TOKENS) {
      const past = CONTEXT - count;
      const queries = noise(3, count * heads * headSize);
      const { attended } = await session.run({
        queries: new Tensor(queries, [count, heads * headSize]),
        keys: new Tensor(keys.subarray(past * kvWidth, CONTEXT * kvWidth), [count, kvWidth]),
        values: new Tensor(values.subarray(past * kvWidth, CONTEXT * kvWidth), [count, kvWidth]),
        keyPlane: new Tensor(keys, [blocks, blockSize, kvHeads, headSize]),
        valuePlane: new Tensor(values, [blocks, blockSize, kvHeads, headSize]),
        starts: integers(0, count),
        positions: integers(past),
        slots: integers(...Array(blocks).keys()).reshape([1, blocks]),
      });
      largest = Math.max(largest, relativeError(attended!.data as Float32Array, attend(shape, queries, keys, values)));
    }
  } finally {
    await session.release();
  }
  if (largest <= TOLERANCE) return largest;
  throw new Error(`its attention is off by ${(100 * largest).toFixed(1)}%, over ${100 * TOLERANCE}%`);
}

function buildGraph({ heads, kvHeads }: HeadShape): Uint8Array {
  const graph = new GraphBuilder();
  const inputs = (type: DataType, ranks: Record<string, number>): string[] =>
    Object.entries(ranks).map(([name, rank]) => {
      const shape = Array.from({ length: rank }, (_, axis) => `${name}_${axis}`);
      graph.input(name, tensorType(type, shape));
      return name;
    });
  const floats = inputs(DataType.FLOAT, { queries: 2, keys: 2, values: 2, keyPlane: 4, valuePlane: 4 });
  const places = inputs(DataType.INT32, { starts: 1, positions: 1, slots: 2 });
  const attended = graph.apply(
    "com.microsoft:PagedAttention",
    [...floats.map((name) => graph.cast(name, DataType.FLOAT16)), ...places],
    { num_heads: BigInt(heads), kv_num_heads: BigInt(kvHeads) },
  );
  graph.node("Cast", [attended], ["attended"], { to: BigInt(DataType.FLOAT) });
  graph.output("attended", tensorType(DataType.FLOAT, ["queries_0", "queries_1"]));
  return graph.serialize("attention");
}

/** The queries are those of the context's last tokens. */
function attend(shape: HeadShape, queries: Float32Array, keys: Float32Array, values: Float32Array): Float32Array {
  const { heads, kvHeads, headSize } = shape;
  const rows = queries.length / headSize;
  const attended = new Float32Array(queries.length);
  for (let row = 0; row < rows; row++) {
    const seen = CONTEXT - rows / heads + Math.floor(row / heads) + 1;
    const kvHead = Math.floor(((row % heads) * kvHeads) / heads);
    const query = queries.subarray(row * headSize, (row + 1) * headSize);
    const sum = attended.subarray(row * headSize, (row + 1) * headSize);
    let total = 0;
    for (let token = 0; token < seen; token++) {
      const start = (token * kvHeads + kvHead) * headSize;
      let score = 0;
      for (let index = 0; index < headSize; index++) score += query[index]! * keys[start + index]!;
      const weight = Math.exp(score / Math.sqrt(headSize));
      for (let index = 0; index < headSize; index++) sum[index]! += weight * values[start + index]!;
      total += weight;
    }
    for (let index = 0; index < headSize; index++) sum[index]! /= total;
  }
  return attended;
}

/** From -2 to 2, and exact in f16. */
function noise(seed: number, length: number): Float32Array {
  return Float32Array.from({ length }, (_, index) => (mix32(mix32(seed) + index) >> 24) / 64);
}
