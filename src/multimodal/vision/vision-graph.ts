import { DataType, tensorType } from "../../engine/onnx/convert/graph-builder.js";
import { SMALLEST_BLOCK } from "../../engine/onnx/convert/quantize.js";
import type { WeightedGraph } from "../../engine/onnx/convert/weighted-graph.js";
import { linear } from "../../model/decoder-spec.js";
import {
  type Activation,
  type Idefics3Projector,
  type LlavaProjector,
  layersInUse,
  patchesPerSide,
  tokensPerTile,
  towerTokens,
  type VisionArchitecture,
} from "./vision-architecture.js";

export const TOWER = "vision_model";

export const VisionPort = {
  /** In: float [1, 3, tile size, tile size], normalized. */
  pixels: "pixels",
  /** Out: float [1, tokens per tile, the language model's hidden size]. */
  embeddings: "embeddings",
} as const;

/** The graph that turns one tile into embeddings. */
export class VisionGraph {
  constructor(
    private readonly graph: WeightedGraph,
    private readonly architecture: VisionArchitecture,
  ) {}

  build(): Uint8Array {
    const { graph, architecture } = this;
    const { tower, projector, embeddingSize } = architecture;
    graph.input(VisionPort.pixels, tensorType(DataType.FLOAT, [1, 3, tower.tileSize, tower.tileSize]));
    graph.output(VisionPort.embeddings, tensorType(DataType.FLOAT, [1, tokensPerTile(architecture), embeddingSize]));

    const states = [this.#embedPatches()];
    for (let index = 0; index < layersInUse(architecture); index++) {
      states.push(this.#encoderLayer(states[index]!, `${TOWER}.encoder.layers.${index}`));
    }
    const embeddings =
      projector.family === "idefics3"
        ? this.#projectIdefics3(states.at(-1)!, projector)
        : this.#projectLlava(states, projector);
    graph.node("Identity", [embeddings], [VisionPort.embeddings]);
    return graph.serialize(projector.family);
  }

  #embedPatches(): string {
    const { tower } = this.architecture;
    const { type, patchSize, hiddenSize } = tower;
    const { graph } = this;
    const tensor = (name: string, shape: number[]): string =>
      graph.tensor({ name: `${TOWER}.embeddings.${name}`, shape });

    const kernel = [tensor("patch_embedding.weight", [hiddenSize, 3, patchSize, patchSize])];
    if (type === "siglip") kernel.push(tensor("patch_embedding.bias", [hiddenSize]));
    const grid = graph.apply("Conv", [VisionPort.pixels, ...kernel], { strides: [patchSize, patchSize].map(BigInt) });
    const patches = graph.transpose(graph.reshape(grid, [1, hiddenSize, -1]), [0, 2, 1]);
    const positions = tensor("position_embedding.weight", [towerTokens(tower), hiddenSize]);
    if (type === "siglip") return graph.apply("Add", [patches, positions]);

    const classToken = graph.reshape(tensor("class_embedding", [hiddenSize]), [1, 1, hiddenSize]);
    const tokens = graph.apply("Concat", [classToken, patches], { axis: 1n });
    // The misspelling is the checkpoints' own.
    return this.#normalize(graph.apply("Add", [tokens, positions]), `${TOWER}.pre_layrnorm`);
  }

  #encoderLayer(input: string, layer: string): string {
    const { hiddenSize, intermediateSize, activation } = this.architecture.tower;
    const { graph } = this;
    const attention = this.#attend(this.#normalize(input, `${layer}.layer_norm1`), `${layer}.self_attn`);
    const attended = graph.apply("Add", [input, attention]);
    const normalized = this.#normalize(attended, `${layer}.layer_norm2`);
    const widened = this.#linear(normalized, `${layer}.mlp.fc1`, intermediateSize, hiddenSize);
    const inner = this.#activate(widened, activation);
    return graph.apply("Add", [attended, this.#linear(inner, `${layer}.mlp.fc2`, hiddenSize, intermediateSize)]);
  }

  #attend(input: string, module: string): string {
    const { hiddenSize, heads } = this.architecture.tower;
    const project = (from: string, name: string): string =>
      this.#linear(from, `${module}.${name}`, hiddenSize, hiddenSize);
    const projected = ["q_proj", "k_proj", "v_proj"].map((name) => project(input, name));
    const attended = this.graph.apply("com.microsoft:MultiHeadAttention", projected, { num_heads: BigInt(heads) });
    return project(attended, "out_proj");
  }

  /** The pixel shuffle lays each square of patches out as one wide token, row by row. */
  #projectIdefics3(last: string, { scaleFactor }: Idefics3Projector): string {
    const { graph } = this;
    const { tower, embeddingSize } = this.architecture;
    const squares = patchesPerSide(tower) / scaleFactor;
    const patches = this.#normalize(last, `${TOWER}.post_layernorm`);
    const bySquare = graph.transpose(graph.reshape(patches, [squares, scaleFactor, squares, -1]), [0, 2, 1, 3]);
    const tokens = graph.reshape(bySquare, [1, squares ** 2, -1]);
    const width = tower.hiddenSize * scaleFactor ** 2;
    return this.#linear(tokens, "connector.modality_projection.proj", embeddingSize, width, false);
  }

  #projectLlava(states: readonly string[], projector: LlavaProjector): string {
    const { graph } = this;
    const { tower, embeddingSize } = this.architecture;
    const { featureDepths, dropsFirstToken, activation, biased } = projector;
    const features = featureDepths.map((depth) => states[depth]!);
    const joined = graph.apply("Concat", features, { axis: -1n });
    const kept = graph.slice(joined, dropsFirstToken ? 1 : 0, towerTokens(tower), 1);
    const width = tower.hiddenSize * features.length;
    const projected = this.#linear(kept, "multi_modal_projector.linear_1", embeddingSize, width, biased);
    const inner = this.#activate(projected, activation);
    return this.#linear(inner, "multi_modal_projector.linear_2", embeddingSize, embeddingSize, biased);
  }

  #activate(input: string, activation: Activation): string {
    if (activation === "quick_gelu") return this.graph.apply("com.microsoft:QuickGelu", [input], { alpha: 1.702 });
    return this.graph.apply("Gelu", [input], { approximate: activation === "gelu" ? "none" : "tanh" });
  }

  #normalize(input: string, module: string): string {
    const { hiddenSize, normEpsilon } = this.architecture.tower;
    return this.graph.layerNorm(input, module, hiddenSize, normEpsilon);
  }

  /** The common SigLIP-400M has rows of 4,304, which blocks do not divide. Such a matrix stays in floats. */
  #linear(input: string, module: string, outputs: number, inputs: number, biased = true): string {
    const precision = inputs % SMALLEST_BLOCK === 0 ? this.graph.precision : "f32";
    return this.graph.linear(input, [linear(module, outputs, inputs, biased)], precision);
  }
}
