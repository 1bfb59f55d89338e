import type { DataType } from "../convert/graph-builder.js";
import { created, type Handle, type OrtApi } from "./ort-api.js";
import { TensorValues, type TensorView } from "./tensor-values.js";

const [INT_ATTRIBUTE, FLOAT_ATTRIBUTE] = [1, 3];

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

  /** `info` is that of the custom operator's node. */
  constructor(
    private readonly api: OrtApi,
    info: Handle,
    { domain, name, version, types, attributes, inputs, outputs }: BuiltInOpSpec,
  ) {
    this.#values = new TensorValues(api, "Cpu");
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

  /** An input that is left out is undefined. A tensor may be both an input and an output. */
  invoke(context: Handle, inputs: readonly (TensorView | undefined)[], outputs: readonly TensorView[]): void {
    const values = new Map<TensorView, Handle>();
    const handlesOf = (tensors: typeof inputs): bigint[] =>
      tensors.map((tensor) => {
        if (tensor && !values.has(tensor)) values.set(tensor, this.#values.create(tensor));
        return tensor ? values.get(tensor)! : 0n;
      });
    try {
      this.api.InvokeOp(context, this.#op, handlesOf(inputs), inputs.length, handlesOf(outputs), outputs.length);
    } finally {
      for (const value of values.values()) this.api.release.Value(value);
    }
  }

  close(): void {
    this.api.release.Op(this.#op);
    this.#values.close();
  }
}
