// Checkpoints hold experts in several ways. Here each becomes the same: a matrix for every expert.
import type { ExpertsSpec, TensorSpec } from "../../../model/decoder-spec.js";
import { MXFP4_BLOCK, type SourceTensor } from "../../../model/tensor-encodings.js";
import { mismatch, requireTensor, type Tensors } from "./tensor-shapes.js";

/** In the order of the experts. Unless their rows alternate, an expert's gate and up projections are two matrices. */
export function expertMatrices({ gateUp, down, interleaved }: ExpertsSpec): Record<"gateUp" | "down", TensorSpec[]> {
  const cut = ({ name, shape: [count, rows, columns] }: TensorSpec, parts: number): TensorSpec[] =>
    Array.from({ length: count! * parts }, (_, index) => ({
      name: `${name}[${index}]`,
      shape: [rows! / parts, columns!],
    }));
  return { gateUp: cut(gateUp.weight, interleaved ? 1 : 2), down: cut(down.weight, 1) };
}

/** Replaces a layer's experts, however they are stored, by the matrices of `expertMatrices`. */
export function separateExperts(tensors: Tensors, experts: ExpertsSpec): void {
  const { separateNames, interleaved } = experts;
  const take = (name: string, shape: readonly number[]): SourceTensor => {
    const tensor = requireTensor(tensors, name, shape);
    tensors.delete(name);
    return tensor;
  };
  const takeBytes = (name: string, shape: readonly number[]): SourceTensor => {
    const tensor = take(name, shape);
    if (tensor.dtype !== "U8") throw mismatch(`tensor ${tensor.name} must be U8, got ${tensor.dtype}`);
    return tensor;
  };
  const isSeparate = separateNames && tensors.has(separateNames[0].replace("#", "0"));

  const sourcesOf = ({ name, shape }: TensorSpec, matrices: TensorSpec[], names: string[] = []): SourceTensor[] => {
    const [count, rows, columns] = shape as [number, number, number];
    if (isSeparate) {
      const nameAt = (index: number): string =>
        names[index % names.length]!.replace("#", String(Math.floor(index / names.length)));
      return matrices.map((matrix, index) => take(nameAt(index), matrix.shape));
    }
    if (!interleaved) return share(take(name, shape), matrices.length);
    if (!tensors.has(`${name}_blocks`)) {
      return share(take(name, [count, columns, rows]), count).map((tensor) => ({ ...tensor, encoding: "transposed" }));
    }
    const blocks = [count, rows, columns / MXFP4_BLOCK];
    const scales = share(takeBytes(`${name}_scales`, blocks), count);
    const codes = share(takeBytes(`${name}_blocks`, [...blocks, MXFP4_BLOCK / 2]), count);
    return codes.map((tensor, expert) => ({ ...tensor, encoding: { mxfp4Scales: scales[expert]! } }));
  };
  const matrices = expertMatrices(experts);
  for (const [part, names] of [
    ["gateUp", separateNames?.slice(0, 2)],
    ["down", separateNames?.slice(2)],
  ] as const) {
    const sources = sourcesOf(experts[part].weight, matrices[part], names);
    for (const [index, { name, shape }] of matrices[part].entries())
      tensors.set(name, { ...sources[index]!, shape: [...shape] });
  }
}

/** Cuts a tensor's bytes into equal runs. */
function share(tensor: SourceTensor, parts: number): SourceTensor[] {
  const byteLength = tensor.byteLength / parts;
  return Array.from({ length: parts }, (_, part) => ({
    ...tensor,
    offset: tensor.offset + part * byteLength,
    byteLength,
  }));
}
