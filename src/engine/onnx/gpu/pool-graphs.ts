import { DataType, GraphBuilder, tensorType, type ValueType } from "../convert/graph-builder.js";
import type { KvShape } from "../kv-shape.js";
import { planePort } from "./paged-ports.js";

const LARGEST_F16 = 65_504;
/** On a GPU a block's axes are [token, kv head], and in `KV_LAYOUT` they are [kv head, token]. */
const SWAP_TOKENS_AND_HEADS = [0, 1, 3, 2, 4];

export const writtenPort = (plane: number): string => `written.${plane}`;

/** From a `zero`, makes a `plane` of zeros. */
export function buildPlaneGraph(dims: readonly number[]): Uint8Array {
  const graph = new GraphBuilder();
  graph.input("zero", tensorType(DataType.FLOAT16, [1]));
  graph.node("Expand", ["zero", graph.integers(dims)], ["plane"]);
  graph.output("plane", tensorType(DataType.FLOAT16, dims));
  return graph.serialize("plane");
}

/** From the planes and int32 `slots` [count, 1], makes those `blocks` in `KV_LAYOUT`. */
export function buildReadGraph(shape: KvShape, blockSize: number): Uint8Array {
  const { graph, planes, planeType, blocksType } = startGraph(shape, blockSize);
  graph.input("slots", tensorType(DataType.INT32, ["count", 1]));
  for (const plane of planes) graph.input(planePort(plane), planeType);
  const pieces = planes.map((plane) => graph.apply("Gather", [planePort(plane), "slots"]));
  const blocks = graph.transpose(graph.apply("Concat", pieces, { axis: 1n }), SWAP_TOKENS_AND_HEADS);
  graph.node("Cast", [blocks], ["blocks"], { to: BigInt(DataType.FLOAT) });
  graph.output("blocks", blocksType);
  return graph.serialize("read");
}

/** The reverse, with int64 `slots` [count, 1, 1]. Bound to its own plane, each output changes only those slots. */
export function buildWriteGraph(shape: KvShape, blockSize: number): Uint8Array {
  const { graph, planes, planeType, blocksType } = startGraph(shape, blockSize);
  graph.input("slots", tensorType(DataType.INT64, ["count", 1, 1]));
  graph.input("blocks", blocksType);
  const limits = [-LARGEST_F16, LARGEST_F16].map((limit) => graph.floats(Float32Array.of(limit), []));
  const halved = graph.cast(graph.apply("Clip", ["blocks", ...limits]), DataType.FLOAT16);
  const blocks = graph.transpose(halved, SWAP_TOKENS_AND_HEADS);
  for (const plane of planes) {
    const piece = graph.slice(blocks, plane, plane + 1, 1);
    graph.input(planePort(plane), planeType);
    graph.node("ScatterND", [planePort(plane), "slots", piece], [writtenPort(plane)]);
    graph.output(writtenPort(plane), planeType);
  }
  return graph.serialize("write");
}

function startGraph(
  { layers, kvHeads, headSize }: KvShape,
  blockSize: number,
): { graph: GraphBuilder; planes: number[]; planeType: ValueType; blocksType: ValueType } {
  return {
    graph: new GraphBuilder(),
    planes: Array.from({ length: 2 * layers }, (_, plane) => plane),
    planeType: tensorType(DataType.FLOAT16, ["slots", blockSize, kvHeads, headSize]),
    blocksType: tensorType(DataType.FLOAT, ["count", 2 * layers, kvHeads, blockSize, headSize]),
  };
}
