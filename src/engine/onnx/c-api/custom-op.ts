// Operators that the caller computes, as ONNX Runtime's `struct OrtCustomOp`.
import { koffi } from "../../../common/native.js";
import { messageOf } from "../../../common/stator-error.js";
import type { DataType } from "../convert/graph-builder.js";
import { BuiltInOp, type BuiltInOpSpec } from "./built-in-op.js";
import { created, type Handle, type OrtApi } from "./ort-api.js";
import type { TensorView } from "./tensor-values.js";

/** A graph names such an operator `stator:NAME`. */
export const CUSTOM_DOMAIN = "stator";
/** The first version whose operators can fail. */
const STRUCT_VERSION = 16n;
const REQUIRED = 0;
const DEVICE_MEMORY = 0;

export interface CustomOp {
  name: string;
  inputs: readonly DataType[];
  outputs: readonly DataType[];
  /** The operator that `NodeTensors.call` runs. */
  calls?: BuiltInOpSpec;
  /** Queues its work on the provider's stream. A captured graph replays that work without calling this. */
  compute(node: NodeTensors): void;
}

/** Addresses are in the provider's memory. */
export interface NodeTensors {
  inputs: bigint[];
  bytesOfInput(index: number): number;
  allocateOutput(index: number, dims: readonly number[]): bigint;
  call(inputs: readonly (TensorView | undefined)[], outputs: readonly TensorView[]): void;
}

/** The struct and its callbacks. It must outlive every session that has it. */
export class RegisteredOp {
  readonly struct: BigUint64Array;
  readonly #callbacks: bigint[] = [];
  /** The runtime reads these through their addresses. */
  readonly #strings: Uint8Array[] = [];
  /** One serves all of the operator's nodes. */
  #called: BuiltInOp | undefined;

  constructor(api: OrtApi, op: CustomOp, provider: string) {
    const ofIndex = (get: (index: number) => number): bigint =>
      this.#callback("int (void *, size_t)", (_: Handle, index: number) => get(index));
    const count = ({ length }: readonly unknown[]): bigint => this.#callback("size_t (void *)", () => length);
    const fields = {
      version: STRUCT_VERSION,
      CreateKernel: 0n,
      GetName: this.#string(op.name),
      GetExecutionProviderType: this.#string(provider),
      GetInputType: ofIndex((index) => op.inputs[index]!),
      GetInputTypeCount: count(op.inputs),
      GetOutputType: ofIndex((index) => op.outputs[index]!),
      GetOutputTypeCount: count(op.outputs),
      KernelCompute: 0n,
      KernelDestroy: this.#callback("void (void *)", () => {
        this.#called?.close();
        this.#called = undefined;
      }),
      GetInputCharacteristic: ofIndex(() => REQUIRED),
      GetOutputCharacteristic: ofIndex(() => REQUIRED),
      GetInputMemoryType: ofIndex(() => DEVICE_MEMORY),
      GetVariadicInputMinArity: 0n,
      GetVariadicInputHomogeneity: 0n,
      GetVariadicOutputMinArity: 0n,
      GetVariadicOutputHomogeneity: 0n,
      CreateKernelV2: this.#callback("void * (void *, void *, void *, void *)", (...[self, , info, out]: Handle[]) =>
        statusOf(api, () => {
          if (op.calls) this.#called ??= new BuiltInOp(api, info!, op.calls);
          koffi().encode(out, "void *", self);
        }),
      ),
      KernelComputeV2: this.#callback("void * (void *, void *)", (_: Handle, context: Handle) =>
        statusOf(api, () => op.compute(tensorsOf(api, op, context, this.#called))),
      ),
    };
    this.struct = new BigUint64Array(new ArrayBuffer(8 * Object.keys(fields).length));
    this.struct.set(Object.values(fields));
  }

  close(): void {
    for (const callback of this.#callbacks.splice(0)) koffi().unregister(callback);
  }

  #string(text: string): bigint {
    const bytes = new TextEncoder().encode(`${text}\0`);
    this.#strings.push(bytes);
    return this.#callback("void * (void *)", () => koffi().address(bytes.buffer));
  }

  #callback<Args extends unknown[]>(signature: string, call: (...args: Args) => unknown): bigint {
    const { register, pointer, proto } = koffi();
    this.#callbacks.push(register(call, pointer(proto(signature))));
    return this.#callbacks.at(-1)!;
  }
}

function statusOf(api: OrtApi, work: () => void): Handle | null {
  try {
    work();
    return null;
  } catch (error) {
    return api.failure(messageOf(error));
  }
}

function tensorsOf(api: OrtApi, op: CustomOp, context: Handle, called: BuiltInOp | undefined): NodeTensors {
  const addressOf = (value: Handle): bigint => created((out) => api.GetTensorMutableData(value, out));
  const inputs = op.inputs.map((_, index) => created((out) => api.KernelContext_GetInput(context, index, out)));
  return {
    inputs: inputs.map(addressOf),
    bytesOfInput: (index) => Number(created((out) => api.GetTensorSizeInBytes(inputs[index]!, out))),
    allocateOutput: (index, dims) =>
      addressOf(created((out) => api.KernelContext_GetOutput(context, index, dims, dims.length, out))),
    call: (given, outputs) => called!.invoke(context, given, outputs),
  };
}
