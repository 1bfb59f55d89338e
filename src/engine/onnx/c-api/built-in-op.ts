import { LRUCache } from "lru-cache";
import type { DataType } from "../convert/graph-builder.js";
import { created, type Handle, type OrtApi } from "./ort-api.js";
import { isSameDims, TensorValues, type TensorView } from "./tensor-values.js";

const [INT_ATTRIBUTE, FLOAT_ATTRIBUTE] = [1, 3];
const KEPT_VALUES = 2 ** 14;

/** One of the runtime's own operators on the CPU. */
export interface BuiltInOpSpec {
  domain: string;
  name: string;
  version: number;
  /** By the names of its schema's type constraints. */
  types: Record<string, DataType>;
  /** A bigint is an ONNX int, and a number an ONNX float. */
  attributes: Record<string, bigint | number>;
  inputs: number;
  outputs: number;
}

/** A kernel outside any graph, which a custom operator may run as often as it likes, on the session's threads. */
export class BuiltInOp {
  readonly #op: Handle;
  readonly #values: TensorValues;
  /** The same tensors come back at every step, and to make their values takes as long as a small model's attention. */
  readonly #kept = new LRUCache<bigint | ArrayBufferView, { dims: readonly number[]; value: Handle }>({
    max: KEPT_VALUES,
    dispose: ({ value }) => this.api.release.Value(value),
  });
  readonly #inputs: BigUint64Array;
  readonly #outputs: BigUint64Array;

  /** `info` is that of the custom operator's node. */
  constructor(
    private readonly api: OrtApi,
    info: Handle,
    { domain, name, version, types, attributes, inputs, outputs }: BuiltInOpSpec,
  ) {
    this.#values = new TensorValues(api, "Cpu");
    [this.#inputs, this.#outputs] = [new BigUint64Array(inputs), new BigUint64Array(outputs)];
    const handles = Object.entries(attributes).map(([key, value]) =>
      created((out) =>
        typeof value === "bigint"
          ? api.CreateOpAttr(key, BigInt64Array.of(value), 1, INT_ATTRIBUTE, out)
          : api.CreateOpAttr(key, Float32Array.of(value), 1, FLOAT_ATTRIBUTE, out),
      ),
    );
    const typeList = [Object.keys(types), Int32Array.from(Object.values(types)), Object.keys(types).length] as const;
    const attributeList = [BigUint64Array.from(handles), handles.length] as const;
    try {
      this.#op = created((out) =>
        api.CreateOp(info, name, domain, version, ...typeList, ...attributeList, inputs, outputs, out),
      );
    } finally {
      for (const handle of handles) api.release.OpAttr(handle);
    }
  }

  /** An input that is left out is undefined. A tensor may be both an input and an output. One place holds one type. */
  invoke(context: Handle, inputs: readonly (TensorView | undefined)[], outputs: readonly TensorView[]): void {
    for (let index = 0; index < inputs.length; index++) this.#inputs[index] = this.#valueOf(inputs[index]);
    for (let index = 0; index < outputs.length; index++) this.#outputs[index] = this.#valueOf(outputs[index]);
    this.api.InvokeOp(context, this.#op, this.#inputs, inputs.length, this.#outputs, outputs.length);
  }

  close(): void {
    this.api.release.Op(this.#op);
    this.#kept.clear();
    this.#values.close();
  }

  #valueOf(tensor: TensorView | undefined): Handle {
    if (!tensor) return 0n;
    const key = "address" in tensor.data ? tensor.data.address : tensor.data;
    let kept = this.#kept.get(key);
    if (!kept || !isSameDims(kept.dims, tensor.dims)) {
      kept = { dims: tensor.dims, value: this.#values.create(tensor) };
      this.#kept.set(key, kept);
    }
    return kept.value;
  }
}
