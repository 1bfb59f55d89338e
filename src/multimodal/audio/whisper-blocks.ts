import { DataType, tensorType, type ValueType } from "../../engine/onnx/convert/graph-builder.js";
import type { WeightedGraph } from "../../engine/onnx/convert/weighted-graph.js";
import { linear } from "../../model/decoder-spec.js";
import type { StackShape } from "./audio-config.js";

const NORM_EPSILON = 1e-5;

/** The ports through which an attention block reads the keys and values of earlier steps, and adds to them. */
export interface CachePorts {
  past: string[];
  present: string[];
}

/** Keys or values, laid out as attention reads them. */
export function planeType({ heads, width }: StackShape, length: string): ValueType {
  return tensorType(DataType.FLOAT, [1, heads, length, width / heads]);
}

/** The blocks that Whisper's encoder and decoder are made of. Each takes the residual stream and gives it updated. */
export class WhisperBlocks {
  constructor(
    private readonly graph: WeightedGraph,
    private readonly shape: StackShape,
  ) {}

  selfAttention(stream: string, layer: string, cache?: CachePorts): string {
    const module = `${layer}.self_attn`;
    const input = this.normalize(stream, `${module}_layer_norm`);
    const inputs = ["q_proj", "k_proj", "v_proj"].map((name) => this.project(input, module, name));
    // The three skipped inputs are a bias and two masks.
    if (cache) inputs.push("", "", "", ...cache.past);
    return this.#attend(stream, module, inputs, cache?.present);
  }

  crossAttention(stream: string, layer: string, keysAndValues: string[]): string {
    const module = `${layer}.encoder_attn`;
    const query = this.project(this.normalize(stream, `${module}_layer_norm`), module, "q_proj");
    return this.#attend(stream, module, [query, ...keysAndValues]);
  }

  feedForward(stream: string, layer: string): string {
    const { width, innerWidth } = this.shape;
    const input = this.normalize(stream, `${layer}.final_layer_norm`);
    const inner = this.graph.linear(input, [linear(`${layer}.fc1`, innerWidth, width, true)]);
    const activated = this.graph.apply("Gelu", [inner]);
    const update = this.graph.linear(activated, [linear(`${layer}.fc2`, width, innerWidth, true)]);
    return this.graph.apply("Add", [stream, update]);
  }

  normalize(stream: string, module: string): string {
    return this.graph.layerNorm(stream, module, this.shape.width, NORM_EPSILON);
  }

  /** One of the four projections of an attention module. Only that of the keys has no bias. */
  project(input: string, module: string, name: string): string {
    const { width } = this.shape;
    return this.graph.linear(input, [linear(`${module}.${name}`, width, width, name !== "k_proj")]);
  }

  #attend(stream: string, module: string, inputs: string[], present: string[] = []): string {
    const attended = this.graph.uniqueName("attended");
    const attributes = { num_heads: BigInt(this.shape.heads) };
    this.graph.node("com.microsoft:MultiHeadAttention", inputs, [attended, ...present], attributes);
    return this.graph.apply("Add", [stream, this.project(attended, module, "out_proj")]);
  }
}
