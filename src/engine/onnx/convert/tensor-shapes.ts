import { Code, quote, StatorError } from "../../../common/stator-error.js";
import type { SourceTensor } from "../../../model/tensor-encodings.js";
import type { WeightLayout } from "./weight-layout.js";

export type Tensors = Map<string, SourceTensor>;

/** Gives those that `layout` reads. Refuses one that is missing or misshapen, and any other that is not `unused`. */
export function selectTensors(stored: Tensors, layout: WeightLayout, unused: (name: string) => boolean): Tensors {
  const selected: Tensors = new Map();
  for (const { name, shape } of layout.entries.flatMap(({ tensors }) => tensors.filter((own) => !("rows" in own)))) {
    selected.set(name, requireTensor(stored, name, shape));
  }
  for (const [name, tensor] of stored) {
    if (!selected.has(name) && !unused(name)) throw mismatch(`tensor ${quote(tensor.name)} has no place in the model`);
  }
  return selected;
}

export function requireTensor(stored: Tensors, name: string, shape: readonly number[]): SourceTensor {
  const tensor = stored.get(name);
  if (!tensor) throw mismatch(`tensor ${name} is missing`);
  if (tensor.shape.join() === shape.join()) return tensor;
  throw mismatch(`tensor ${tensor.name} must have shape ${quote(shape)}, got ${quote(tensor.shape)}`);
}

/** Keys tensors by the names that a graph knows, leaving out those for which `rename` gives undefined. */
export function renameTensors(stored: Tensors, rename: (name: string) => string | undefined): Tensors {
  const renamed: Tensors = new Map();
  for (const [key, tensor] of stored) {
    const name = rename(key);
    if (name === undefined) continue;
    const twin = renamed.get(name);
    if (twin) throw mismatch(`tensors ${quote(twin.name)} and ${quote(tensor.name)} have the same place in the model`);
    renamed.set(name, tensor);
  }
  return renamed;
}

export function mismatch(reason: string): StatorError {
  return new StatorError(Code.FailedPrecondition, `the weights do not match config.json: ${reason}`);
}
