import { create, type MessageInitShape, toBinary } from "@bufbuild/protobuf";
import {
  type AttributeProtoSchema,
  AttributeProto_AttributeType as AttributeType,
  TensorProto_DataLocation as DataLocation,
  TensorProto_DataType as DataType,
  ModelProtoSchema,
  type NodeProtoSchema,
  type TensorProtoSchema,
  type TypeProtoSchema,
  type ValueInfoProtoSchema,
} from "onnx-buf";

export { DataType };

const IR_VERSION = 10n;
const OPSETS = [
  { domain: "", version: 21n },
  { domain: "com.microsoft", version: 1n },
];

/** A bigint is an ONNX int, and a number an ONNX float. */
export type Attributes = Record<string, bigint | number | string | readonly bigint[]>;
export type ValueType = MessageInitShape<typeof TypeProtoSchema>;

/** A range of a file that lies beside the graph. */
export interface ExternalData {
  location: string;
  offset: number;
  length: number;
}

/** A string names a dimension that is known only at run time. */
export function tensorType(elemType: DataType, shape: readonly (number | string)[]): ValueType {
  const dim = shape.map((size) =>
    typeof size === "string"
      ? { value: { case: "dimParam" as const, value: size } }
      : { value: { case: "dimValue" as const, value: BigInt(size) } },
  );
  return { value: { case: "tensorType", value: { elemType, shape: { dim } } } };
}

export function sequenceType(elemType: ValueType): ValueType {
  return { value: { case: "sequenceType", value: { elemType } } };
}

/** Collects an ONNX graph. Values are referred to by name, and "" skips an optional input or output. */
export class GraphBuilder {
  /** What the graph computes in. */
  readonly floatType: DataType = DataType.FLOAT;
  readonly #nodes: MessageInitShape<typeof NodeProtoSchema>[] = [];
  readonly #initializers: MessageInitShape<typeof TensorProtoSchema>[] = [];
  readonly #inputs: MessageInitShape<typeof ValueInfoProtoSchema>[] = [];
  readonly #outputs: MessageInitShape<typeof ValueInfoProtoSchema>[] = [];
  #names = 0;

  input(name: string, type: ValueType): void {
    this.#inputs.push({ name, type });
  }

  output(name: string, type: ValueType): void {
    this.#outputs.push({ name, type });
  }

  uniqueName(hint: string): string {
    return `${hint}_${this.#names++}`;
  }

  /** Adds a node with one output and gives that output. Operators outside the standard are `domain:Name`. */
  apply(operator: string, inputs: string[], attributes: Attributes = {}): string {
    const output = this.uniqueName("value");
    this.node(operator, inputs, [output], attributes);
    return output;
  }

  node(operator: string, input: string[], output: string[], attributes: Attributes = {}): void {
    const [opType, domain = ""] = operator.split(":").reverse() as [string, string?];
    const attribute = Object.entries(attributes).map(([name, value]) => attributeOf(name, value));
    this.#nodes.push({ name: this.uniqueName(opType), opType, domain, input, output, attribute });
  }

  /** As in ONNX, a size of 0 keeps the input's and -1 takes what is left. */
  reshape(input: string, shape: readonly number[]): string {
    return this.apply("Reshape", [input, this.integers(shape)]);
  }

  /** Axis `n` of the result is axis `order[n]` of the input. */
  transpose(input: string, order: readonly number[]): string {
    return this.apply("Transpose", [input], { perm: order.map(BigInt) });
  }

  slice(input: string, start: number, end: number, axis: number): string {
    return this.apply("Slice", [input, ...[start, end, axis].map((value) => this.integers([value]))]);
  }

  /** Parts of these sizes, along the last axis. */
  split(input: string, sizes: readonly number[]): string[] {
    const parts = sizes.map(() => this.uniqueName("part"));
    this.node("Split", [input, this.integers(sizes)], parts, { axis: -1n });
    return parts;
  }

  /** A factor of 1 adds no node. */
  scaled(input: string, factor = 1): string {
    return factor === 1 ? input : this.apply("Mul", [input, this.scalar(factor, this.floatType)]);
  }

  /** Over the last axis. */
  rmsNorm(input: string, scale: string, epsilon: number): string {
    return this.apply("SimplifiedLayerNormalization", [input, scale], { axis: -1n, epsilon });
  }

  silu(input: string): string {
    // QuickGelu is x * sigmoid(alpha * x).
    return this.apply("com.microsoft:QuickGelu", [input], { alpha: 1 });
  }

  /** The approximation by tanh. */
  gelu(input: string): string {
    return this.apply("com.microsoft:FastGelu", [input]);
  }

  /** Rows of a table that is quantized in blocks. */
  gatherQuantized(codes: string, rows: string, scales: string, scheme: { bits: number; blockSize: number }): string {
    return this.apply("com.microsoft:GatherBlockQuantized", [codes, rows, scales], {
      bits: BigInt(scheme.bits),
      block_size: BigInt(scheme.blockSize),
      gather_axis: 0n,
      quantize_axis: 1n,
    });
  }

  /** A constant list of int64, as operators take their shapes, axes and bounds. */
  integers(values: readonly number[]): string {
    const name = this.uniqueName("integers");
    const int64Data = values.map(BigInt);
    this.#initializers.push({ name, dataType: DataType.INT64, dims: [BigInt(values.length)], int64Data });
    return name;
  }

  /** A constant that is stored in the graph. */
  floats(values: Float32Array<ArrayBuffer>, shape: readonly number[] = [values.length]): string {
    const name = this.uniqueName("floats");
    const rawData = new Uint8Array(values.buffer, values.byteOffset, values.byteLength);
    this.#initializers.push({ name, dataType: DataType.FLOAT, dims: shape.map(BigInt), rawData });
    return name;
  }

  /** A constant with no axes. */
  scalar(value: number, type: DataType = DataType.FLOAT): string {
    const float = this.floats(Float32Array.of(value), []);
    return type === DataType.FLOAT ? float : this.cast(float, type);
  }

  /** The size of one axis at run time, as a list of one int64. */
  sizeOf(input: string, axis: number): string {
    return this.apply("Shape", [input], { start: BigInt(axis), end: BigInt(axis + 1) });
  }

  /** The int64s from 0 up to the size of one axis. */
  indices(input: string, axis: number): string {
    const size = this.apply("Squeeze", [this.sizeOf(input, axis)]);
    return this.apply("Range", [this.scalar(0, DataType.INT64), size, this.scalar(1, DataType.INT64)]);
  }

  cast(input: string, to: DataType): string {
    return this.apply("Cast", [input], { to: BigInt(to) });
  }

  /** A constant whose bytes stay in their file. Several may view the same bytes. */
  external(dataType: DataType, shape: readonly number[], data: ExternalData): string {
    const name = this.uniqueName("weight");
    const externalData = Object.entries(data).map(([key, value]) => ({ key, value: String(value) }));
    const dims = shape.map(BigInt);
    this.#initializers.push({ name, dataType, dims, dataLocation: DataLocation.EXTERNAL, externalData });
    return name;
  }

  serialize(name: string): Uint8Array {
    const graph = {
      name,
      node: this.#nodes,
      initializer: this.#initializers,
      input: this.#inputs,
      output: this.#outputs,
    };
    const model = { irVersion: IR_VERSION, opsetImport: OPSETS, producerName: "stator", graph };
    return toBinary(ModelProtoSchema, create(ModelProtoSchema, model));
  }
}

function attributeOf(name: string, value: Attributes[string]): MessageInitShape<typeof AttributeProtoSchema> {
  if (typeof value === "bigint") return { name, type: AttributeType.INT, i: value };
  if (typeof value === "number") return { name, type: AttributeType.FLOAT, f: value };
  if (typeof value === "string") return { name, type: AttributeType.STRING, s: new TextEncoder().encode(value) };
  return { name, type: AttributeType.INTS, ints: [...value] };
}
