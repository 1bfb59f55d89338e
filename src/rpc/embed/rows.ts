// The results of EmbedService as one matrix, and the ways between it and the two responses.
import type { MessageInitShape } from "@bufbuild/protobuf";
import { Code, StatorError } from "../../common/stator-error.js";
import type { EmbedRequest, EmbedResponse, RerankRequest, RerankResponse } from "../../gen/stator/v1/embed_pb.js";
import type { RouteSchema } from "../../gen/stator/v1/generate_pb.js";

export type RouteInit = MessageInitShape<typeof RouteSchema>;

/** A vector or a score for each input, in the order of the inputs. */
export interface Rows {
  values: Float32Array;
  width: number;
  promptTokens: number;
  routes: RouteInit[];
}

export function emptyRows(count: number, width: number): Rows {
  return { values: new Float32Array(count * width), width, promptTokens: 0, routes: [] };
}

export function rowAt({ values, width }: Rows, index: number): Float32Array {
  return values.subarray(index * width, (index + 1) * width);
}

export function rowCount({ values, width }: Rows): number {
  return values.length / width;
}

/** A view, in the byte order of the wire, which is that of every platform that ONNX Runtime has. */
export function bytesOf(values: Float32Array): Buffer {
  return Buffer.from(values.buffer, values.byteOffset, values.byteLength);
}

/** Another worker would compute the same, so the code is one that moves no request. */
export function checkFinite(values: Float32Array, serverName: string): void {
  for (let at = 0; at < values.length; at++) {
    if (!Number.isFinite(values[at]))
      throw new StatorError(Code.DataLoss, `${serverName} computed a result that is not a number`);
  }
}

/** Applies `dimensions` and `normalize`. It overwrites `rows`. */
export function shapeVectors({ dimensions, normalize }: EmbedRequest, rows: Rows): Rows {
  if (!dimensions && !normalize) return rows;
  const [count, width] = [rowCount(rows), dimensions || rows.width];
  const { values } = rows;
  for (let row = 0; row < count; row++) {
    const [from, to] = [row * rows.width, row * width];
    let squares = 0;
    for (let at = 0; at < width; at++) squares += values[from + at]! ** 2;
    const length = Math.sqrt(squares) || 1;
    for (let at = 0; at < width; at++) values[to + at] = values[from + at]! / length;
  }
  return { ...rows, values: values.subarray(0, count * width), width };
}

/** The best `top_n`, best first. */
export function rankDocuments({ topN }: RerankRequest, { values }: Rows): { index: number; score: number }[] {
  const results = Array.from(values, (score, index) => ({ index, score }));
  return results.sort((a, b) => b.score - a.score).slice(0, topN || undefined);
}

/** A worker's vectors, in either form. Undefined unless it gave `count` of `width` numbers. */
export function readVectors(response: EmbedResponse, count: number, width: number): Float32Array | undefined {
  const { packed, embeddings } = response;
  const values = new Float32Array(count * width);
  if (packed.length === values.byteLength) bytesOf(values).set(packed);
  else if (embeddings.length !== count || embeddings.some((each) => each.values.length !== width)) return undefined;
  else for (const [index, each] of embeddings.entries()) values.set(each.values, index * width);
  return values;
}

/** A worker's scores, in the order of the documents. Undefined unless it gave one for each. */
export function readScores({ results }: RerankResponse, count: number): Float32Array | undefined {
  const indexes = new Set(results.map(({ index }) => index).filter((index) => index < count));
  if (results.length !== count || indexes.size !== count) return undefined;
  const values = new Float32Array(count);
  for (const { index, score } of results) values[index] = score;
  return values;
}
