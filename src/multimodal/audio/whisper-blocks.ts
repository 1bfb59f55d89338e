import { DataType, type GraphBuilder, tensorType, type ValueType } from "../../engine/onnx/convert/graph-builder.js";
import type { WeightedLayers } from "../../engine/onnx/convert/weighted-layers.js";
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
  readonly #graph: GraphBuilder;
  readonly #layers: WeightedLayers;
  readonly #heads: bigint;

  constructor(graph: GraphBuilder, layers: WeightedLayers, { heads }: StackShape) {
    this.#graph = graph;
    this.#layers = layers;
    this.#heads = BigInt(heads);
  }

  async selfAttention(stream: string, layer: string, cache?: CachePorts): Promise<string> {
    const module = `${layer}.self_attn`;
    const input = await this.normalize(stream, `${module}_layer_norm`);
    const inputs: string[] = [];
    for (const name of ["q_proj", "k_proj", "v_proj"])
      inputs.push(await this.#layers.linear(input, `${module}.${name}`));
    // The three skipped inputs are a bias and two masks.
    if (cache) inputs.push("", "", "", ...cache.past);
    return this.#attend(stream, module, inputs, cache?.present);
  }

  async crossAttention(stream: string, layer: string, keysAndValues: string[]): Promise<string> {
    const module = `${layer}.encoder_attn`;
    const query = await this.#layers.linear(await this.normalize(stream, `${module}_layer_norm`), `${module}.q_proj`);
    return this.#attend(stream, module, [query, ...keysAndValues]);
  }

  async feedForward(stream: string, layer: string): Promise<string> {
    const inner = await this.#layers.linear(await this.normalize(stream, `${layer}.final_layer_norm`), `${layer}.fc1`);
    const update = await this.#layers.linear(this.#graph.apply("Gelu", [inner]), `${layer}.fc2`);
    return this.#graph.apply("Add", [stream, update]);
  }

  normalize(stream: string, module: string): Promise<string> {
    return this.#layers.layerNorm(stream, module, NORM_EPSILON);
  }

  async #attend(stream: string, module: string, inputs: string[], present: string[] = []): Promise<string> {
    const attended = this.#graph.uniqueName("attended");
    this.#graph.node("com.microsoft:MultiHeadAttention", inputs, [attended, ...present], { num_heads: this.#heads });
    return this.#graph.apply("Add", [stream, await this.#layers.linear(attended, `${module}.out_proj`)]);
  }
}
