import { readFile } from "node:fs/promises";
import { fromBinary } from "@bufbuild/protobuf";
import { type GraphProto, ModelProtoSchema, type NodeProto, type TensorProto } from "onnx-buf";

export async function readGraph(graphPath: string): Promise<GraphProto> {
  return fromBinary(ModelProtoSchema, await readFile(graphPath)).graph!;
}

/** A converted graph, indexed to be walked from a value back to what makes it. */
export class SourceGraph {
  readonly nodes: readonly NodeProto[];
  readonly #producers: ReadonlyMap<string, NodeProto>;
  readonly #constants: ReadonlyMap<string, TensorProto>;

  constructor({ node, initializer }: GraphProto) {
    this.nodes = node;
    this.#producers = new Map(node.flatMap((producer) => producer.output.map((name) => [name, producer])));
    this.#constants = new Map(initializer.map((constant) => [constant.name, constant]));
  }

  constant(name: string): TensorProto | undefined {
    return this.#constants.get(name);
  }

  producer(name: string): NodeProto {
    const node = this.#producers.get(name);
    if (!node) throw new Error(`nothing in the converted graph makes ${name}`);
    return node;
  }

  /** The nodes that make a value from the nearest matrix product on, following first inputs. The product comes first. */
  chainFromProduct(name: string): NodeProto[] {
    const node = this.producer(name);
    return isProduct(node) ? [node] : [...this.chainFromProduct(node.input[0]!), node];
  }
}

export function isProduct({ opType }: NodeProto): boolean {
  return opType === "MatMulNBits" || opType === "FusedMatMul";
}

export function integerOf({ attribute }: NodeProto, name: string): bigint {
  return attribute.find((candidate) => candidate.name === name)!.i;
}
