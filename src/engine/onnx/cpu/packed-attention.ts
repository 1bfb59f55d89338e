// ONNX Runtime's attention on the CPU takes one cache of equal rows, and then one token of each. This operator calls it
// for each sequence in turn, so that a pass mixes prompts with decoding, and each sequence has memory of its own.
import type { AttentionSpec, DecoderSpec } from "../../../model/decoder-spec.js";
import type { CustomOp } from "../c-api/custom-op.js";
import { attentionAttributes } from "../convert/decoder-layers.js";
import { DataType } from "../convert/graph-builder.js";
import { attentionOpName } from "../convert/packed-ops.js";
import { type SequenceShape, sequenceShapeOf } from "../kv-shape.js";
import { entryOf, floatsAt, rowsOfInput, type Span, tokensAt } from "./packed-pass.js";

const { FLOAT, INT32 } = DataType;
/** The inputs of `GroupQueryAttention`, as far as its sinks. */
const INPUTS = 12;

/** One for each kind of attention that the model has. */
export function attentionOps(spec: DecoderSpec, spans: () => readonly Span[]): CustomOp[] {
  const kinds = new Map(
    spec.layers.flatMap(({ attention }) => (attention ? [[attentionOpName(spec, attention), attention]] : [])),
  );
  return [...kinds].map(([name, attention]) => attentionOp(name, attention, sequenceShapeOf(spec), spans));
}

function attentionOp(
  name: string,
  attention: AttentionSpec,
  shape: SequenceShape,
  spans: () => readonly Span[],
): CustomOp {
  const { heads, kvHeads, headSize, rope, sinks } = attention;
  const [inputWidth, outputWidth] = [(heads + 2 * kvHeads) * headSize, heads * headSize];
  const pairs = (rope?.dimensions ?? headSize) / 2;
  const [lastPosition, total] = [[1], []].map((dims) => ({ type: INT32, dims, data: new Int32Array(1) }));
  return {
    name,
    inputs: new Array(2 + (rope ? 2 : 0) + (sinks ? 1 : 0)).fill(FLOAT),
    outputs: [FLOAT],
    calls: {
      domain: "com.microsoft",
      name: "GroupQueryAttention",
      version: 1,
      types: { T: FLOAT, T_CACHE: FLOAT, T_KV_SCALE: FLOAT, M: INT32 },
      attributes: attentionAttributes(attention, true),
      inputs: INPUTS,
      outputs: 3,
    },
    compute(node) {
      const { inputs } = node;
      const plane = entryOf(node, shape.planes);
      const output = node.allocateOutput(0, [1, rowsOfInput(node, 0, inputWidth), outputWidth]);
      const rotary = [2, 3].map((index) => rope && floatsAt(inputs[index]!, [rowsOfInput(node, index, pairs), pairs]));
      const weights = [...rotary, undefined, undefined, sinks && floatsAt(inputs.at(-1)!, [heads])];
      for (const { kv, first, position, length } of spans()) {
        const dims = [1, kvHeads, kv.capacity, headSize];
        // With past and present in one place, attention adds the new tokens and copies nothing.
        const cache = kv.planes.slice(plane, plane + 2).map((data) => ({ type: FLOAT, dims, data }));
        lastPosition!.data[0] = position + length - 1;
        total!.data[0] = position + length;
        node.call(
          [
            tokensAt(inputs[0]!, inputWidth, first, length),
            undefined,
            undefined,
            ...cache,
            lastPosition,
            total,
            ...weights,
          ],
          [tokensAt(output, outputWidth, first, length), ...cache],
        );
      }
    },
  };
}
