// The operators of linear attention. Those with a state call ONNX Runtime's own for each sequence in turn, and have it
// update that sequence's state in place.
import { koffi } from "../../../common/native.js";
import type { DecoderSpec } from "../../../model/decoder-spec.js";
import type { CustomOp, NodeTensors } from "../c-api/custom-op.js";
import type { TensorView } from "../c-api/tensor-values.js";
import { DataType } from "../convert/graph-builder.js";
import { CONVOLUTION_OP, DELTA_RULE_OP, SOFTPLUS_OP } from "../convert/packed-ops.js";
import { sequenceShapeOf } from "../kv-shape.js";
import { entryOf, floatsAt, rowsOfInput, type Span, tokensAt } from "./packed-pass.js";

const { FLOAT } = DataType;
const BUILT_IN = { domain: "com.microsoft", version: 1, types: { T: FLOAT }, outputs: 2 };

/** Gives the rows of some tokens, from a tensor of this width. */
type Rows = (address: bigint, width: number) => TensorView;

/** None unless the model is a hybrid. Its linear layers must all have the same sizes. */
export function recurrenceOps(spec: DecoderSpec, spans: () => readonly Span[]): CustomOp[] {
  const deltaNet = spec.layers.find(({ linearAttention }) => linearAttention)?.linearAttention;
  if (!deltaNet) return [];
  const { keyHeads, keySize, valueHeads, valueSize, convolution } = deltaNet;
  const [channels, keyWidth, valueWidth] = [convolution.shape[0]!, keyHeads * keySize, valueHeads * valueSize];
  const { states } = sequenceShapeOf(spec);

  const advance = (node: NodeTensors, part: number, call: (rows: Rows, state: TensorView) => void): void => {
    const index = entryOf(node, states) + part;
    for (const { kv, first, position, length } of spans()) {
      const state = { type: FLOAT, dims: states[index]!.dims, data: kv.state!.parts[index]! };
      kv.state!.advance(index, position, length, (skipped, count) =>
        call((address, width) => tokensAt(address, width, first + skipped, count), state),
      );
    }
  };
  const convolve = (node: NodeTensors): void => {
    const [input, , kernel] = node.inputs as [bigint, bigint, bigint];
    const output = node.allocateOutput(0, [1, rowsOfInput(node, 0, channels), channels]);
    advance(node, 0, (rows, state) =>
      node.call(
        [rows(input, channels), floatsAt(kernel, convolution.shape), undefined, state],
        [rows(output, channels), state],
      ),
    );
  };
  const applyDeltaRule = (node: NodeTensors): void => {
    const [queries, , keys, values, ...controls] = node.inputs as [bigint, bigint, bigint, bigint, ...bigint[]];
    const output = node.allocateOutput(0, [1, rowsOfInput(node, 0, keyWidth), valueWidth]);
    advance(node, 1, (rows, state) => {
      const qkv = [rows(queries, keyWidth), rows(keys, keyWidth), rows(values, valueWidth)];
      node.call(
        [...qkv, state, ...controls.map((control) => rows(control, valueHeads))],
        [rows(output, valueWidth), state],
      );
    });
  };
  const softplus = (node: NodeTensors): void => {
    const output = node.allocateOutput(0, [1, rowsOfInput(node, 0, valueHeads), valueHeads]);
    const [from, to] = [node.inputs[0]!, output].map(
      (address) => new Float32Array(koffi().view(address, node.bytesOfInput(0))),
    );
    to!.set(from!.map((value) => Math.max(value, 0) + Math.log1p(Math.exp(-Math.abs(value)))));
  };
  const heads = { q_num_heads: BigInt(keyHeads), kv_num_heads: BigInt(valueHeads) };
  return [
    { name: SOFTPLUS_OP, inputs: [FLOAT], outputs: [FLOAT], compute: softplus },
    {
      name: CONVOLUTION_OP,
      inputs: new Array(3).fill(FLOAT),
      outputs: [FLOAT],
      calls: { ...BUILT_IN, name: "CausalConvWithState", attributes: { channels_last: 1n }, inputs: 4 },
      compute: convolve,
    },
    {
      name: DELTA_RULE_OP,
      inputs: new Array(6).fill(FLOAT),
      outputs: [FLOAT],
      calls: { ...BUILT_IN, name: "LinearAttention", attributes: heads, inputs: 6 },
      compute: applyDeltaRule,
    },
  ];
}
