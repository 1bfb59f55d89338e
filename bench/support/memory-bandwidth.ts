import { BoundSession } from "../../src/engine/onnx/c-api/bound-session.js";
import { DataType, GraphBuilder, tensorType } from "../../src/engine/onnx/convert/graph-builder.js";

/** A gibibyte of floats, far more than any processor's cache. */
const [ROWS, COLUMNS] = [2 ** 16, 2 ** 12];
const ROUNDS = 10;

/** The most bytes a second that these threads read, in a product of a vector and a large matrix of floats. */
export function memoryBandwidth(threads: number): number {
  const graph = new GraphBuilder();
  graph.input("vector", tensorType(DataType.FLOAT, [1, COLUMNS]));
  graph.input("matrix", tensorType(DataType.FLOAT, [ROWS, COLUMNS]));
  graph.output("product", tensorType(DataType.FLOAT, [1, ROWS]));
  graph.node("Gemm", ["vector", "matrix"], ["product"], { transB: 1n });
  const session = new BoundSession(graph.serialize("bandwidth"), { threads });
  const ones = (rows: number, columns: number): Parameters<BoundSession["bindInput"]>[1] => {
    return { type: DataType.FLOAT, dims: [rows, columns], data: new Float32Array(rows * columns).fill(1) };
  };
  session.bindInput("vector", ones(1, COLUMNS));
  session.bindInput("matrix", ones(ROWS, COLUMNS));
  session.bindOutput("product", ones(1, ROWS));
  let leastMs = Infinity;
  for (let round = 0; round < ROUNDS; round++) {
    const startedAt = performance.now();
    session.run();
    leastMs = Math.min(leastMs, performance.now() - startedAt);
  }
  session.close();
  return (1000 * ROWS * COLUMNS * Float32Array.BYTES_PER_ELEMENT) / leastMs;
}
