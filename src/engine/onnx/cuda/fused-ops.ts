// Two operators of Stator's own. ONNX Runtime's equivalents take a third of a small model's prefill.
import { invalid } from "../../../common/stator-error.js";
import type { Architecture } from "../../../model/decoder-spec.js";
import { CUSTOM_DOMAIN, type CustomOp } from "../c-api/custom-op.js";
import { DataType } from "../convert/graph-builder.js";
import type { Address } from "./driver.js";
import { HALF_BYTES, type Kernels } from "./kernels.js";

/** The values in a `Vector` of kernels.cu. */
const VECTOR = 8;

export const FusedOp = {
  /** From packed projections, positions and the two rotary tables, gives queries, keys and values. */
  rotate: `${CUSTOM_DOMAIN}:Rotate`,
  /** The same, with the scales of the queries' and the keys' norms as two more inputs. */
  normalizeAndRotate: `${CUSTOM_DOMAIN}:NormalizeAndRotate`,
  /** From rows that hold a gate and then an up projection, gives SiLU(gate) * up. */
  swiglu: `${CUSTOM_DOMAIN}:Swiglu`,
} as const;

export function checkFusedSizes({ headSize, intermediateSize }: Architecture): void {
  if (headSize % (2 * VECTOR) || headSize > 256)
    throw invalid("head_dim", `must be a multiple of ${2 * VECTOR}, up to 256, on CUDA`, headSize);
  if (intermediateSize % VECTOR)
    throw invalid("intermediate_size", `must be a multiple of ${VECTOR} on CUDA`, intermediateSize);
}

export function fusedOps(kernels: Kernels, architecture: Architecture, half: DataType): CustomOp[] {
  const { heads, kvHeads, headSize, intermediateSize, normEpsilon } = architecture;
  const allHeads = heads + 2 * kvHeads;
  const lanes = 2 ** Math.ceil(Math.log2(headSize / (2 * VECTOR)));
  const [epsilonBits] = new Int32Array(Float32Array.of(normEpsilon).buffer);
  const rotate: CustomOp["compute"] = ({ inputs, bytesOfInput, allocateOutput }) => {
    const tokens = bytesOfInput(0) / (allHeads * headSize * HALF_BYTES);
    const [packed, positions, cos, sin, queryScale = 0n, keyScale = 0n] = inputs as Address[];
    const outputs = [heads, kvHeads, kvHeads].map((count, index) => allocateOutput(index, [tokens, count * headSize]));
    const addresses = [packed!, positions!, cos!, sin!, queryScale, keyScale, ...outputs];
    kernels.run("rotate", ...addresses, tokens * allHeads * lanes, heads, kvHeads, headSize, lanes, epsilonBits!);
  };
  const swiglu: CustomOp["compute"] = ({ inputs, bytesOfInput, allocateOutput }) => {
    const rows = bytesOfInput(0) / (2 * intermediateSize * HALF_BYTES);
    const width = intermediateSize / VECTOR;
    kernels.run("swiglu", inputs[0]!, allocateOutput(0, [rows, intermediateSize]), rows * width, width);
  };
  const rotated = [half, DataType.INT32, half, half];
  return [
    { name: "Rotate", inputs: rotated, outputs: [half, half, half], compute: rotate },
    { name: "NormalizeAndRotate", inputs: [...rotated, half, half], outputs: [half, half, half], compute: rotate },
    { name: "Swiglu", inputs: [half], outputs: [half], compute: swiglu },
  ];
}
