import { DataType, GraphBuilder, tensorType } from "../../engine/onnx/convert/graph-builder.js";
import { SMALLEST_BLOCK } from "../../engine/onnx/convert/quantize.js";
import type { WeightWriter } from "../../engine/onnx/convert/weight-writer.js";
import { WeightedLayers } from "../../engine/onnx/convert/weighted-layers.js";
import {
  type Activation,
  type Idefics3Projector,
  type LlavaProjector,
  patchesPerSide,
  tokensPerTile,
  towerTokens,
  type VisionArchitecture,
} from "./vision-architecture.js";
import { IDEFICS3_PROJECTION, LLAVA_PROJECTOR, layersInUse, TOWER } from "./vision-tensors.js";

export const VisionPort = {
  /** In: float [1, 3, tile size, tile size], normalized. */
  pixels: "pixels",
  /** Out: float [1, tokens per tile, the language model's hidden size]. */
  embeddings: "embeddings",
} as const;

/** Builds the graph that turns one tile into embeddings, sending each weight through `weights`. */
export function buildVisionGraph(
  architecture: VisionArchitecture,
  weights: WeightWriter,
  bits: 8 | 32,
): Promise<Uint8Array> {
  return new VisionGraph(architecture, weights, bits).build();
}

class VisionGraph {
  readonly #graph = new GraphBuilder();
  readonly #architecture: VisionArchitecture;
  readonly #weights: WeightWriter;
  readonly #layers: WeightedLayers;
  readonly #floatLayers: WeightedLayers;

  constructor(architecture: VisionArchitecture, weights: WeightWriter, bits: 8 | 32) {
    this.#architecture = architecture;
    this.#weights = weights;
    this.#layers = new WeightedLayers(this.#graph, weights, bits);
    this.#floatLayers = new WeightedLayers(this.#graph, weights, 32);
  }

  async build(): Promise<Uint8Array> {
    const { tower, projector, embeddingSize } = this.#architecture;
    const graph = this.#graph;
    graph.input(VisionPort.pixels, tensorType(DataType.FLOAT, [1, 3, tower.tileSize, tower.tileSize]));
    graph.output(
      VisionPort.embeddings,
      tensorType(DataType.FLOAT, [1, tokensPerTile(this.#architecture), embeddingSize]),
    );

    const states = [await this.#embedPatches()];
    for (let index = 0; index < layersInUse(this.#architecture); index++) {
      states.push(await this.#encoderLayer(states[index]!, `${TOWER}.encoder.layers.${index}`));
    }
    const embeddings =
      projector.family === "idefics3"
        ? await this.#projectIdefics3(states.at(-1)!, projector)
        : await this.#projectLlava(states, projector);
    graph.node("Identity", [embeddings], [VisionPort.embeddings]);
    return graph.serialize(projector.family);
  }

  async #embedPatches(): Promise<string> {
    const { type, patchSize, hiddenSize } = this.#architecture.tower;
    const graph = this.#graph;
    const tensor = (name: string): Promise<string> => this.#layers.tensor(`${TOWER}.embeddings.${name}`);

    const kernel = [await tensor("patch_embedding.weight")];
    if (type === "siglip") kernel.push(await tensor("patch_embedding.bias"));
    const grid = graph.apply("Conv", [VisionPort.pixels, ...kernel], { strides: [patchSize, patchSize].map(BigInt) });
    const patches = graph.transpose(graph.reshape(grid, [1, hiddenSize, -1]), [0, 2, 1]);
    const positions = await tensor("position_embedding.weight");
    if (type === "siglip") return graph.apply("Add", [patches, positions]);

    const classToken = graph.reshape(await tensor("class_embedding"), [1, 1, hiddenSize]);
    const tokens = graph.apply("Concat", [classToken, patches], { axis: 1n });
    // The misspelling is the checkpoints' own.
    return this.#normalize(graph.apply("Add", [tokens, positions]), `${TOWER}.pre_layrnorm`);
  }

  async #encoderLayer(input: string, layer: string): Promise<string> {
    const graph = this.#graph;
    const attention = await this.#attend(await this.#normalize(input, `${layer}.layer_norm1`), `${layer}.self_attn`);
    const attended = graph.apply("Add", [input, attention]);
    const widened = await this.#linear(await this.#normalize(attended, `${layer}.layer_norm2`), `${layer}.mlp.fc1`);
    const activated = this.#activate(widened, this.#architecture.tower.activation);
    return graph.apply("Add", [attended, await this.#linear(activated, `${layer}.mlp.fc2`)]);
  }

  async #attend(input: string, module: string): Promise<string> {
    const projected: string[] = [];
    for (const name of ["q_proj", "k_proj", "v_proj"]) projected.push(await this.#linear(input, `${module}.${name}`));
    const attributes = { num_heads: BigInt(this.#architecture.tower.heads) };
    const attended = this.#graph.apply("com.microsoft:MultiHeadAttention", projected, attributes);
    return this.#linear(attended, `${module}.out_proj`);
  }

  /** The pixel shuffle lays each square of patches out as one wide token, row by row. */
  async #projectIdefics3(last: string, { scaleFactor }: Idefics3Projector): Promise<string> {
    const graph = this.#graph;
    const squares = patchesPerSide(this.#architecture.tower) / scaleFactor;
    const patches = await this.#normalize(last, `${TOWER}.post_layernorm`);
    const bySquare = graph.transpose(graph.reshape(patches, [squares, scaleFactor, squares, -1]), [0, 2, 1, 3]);
    return this.#linear(graph.reshape(bySquare, [1, squares ** 2, -1]), IDEFICS3_PROJECTION);
  }

  async #projectLlava(states: readonly string[], projector: LlavaProjector): Promise<string> {
    const graph = this.#graph;
    const features = graph.apply(
      "Concat",
      projector.featureDepths.map((depth) => states[depth]!),
      { axis: -1n },
    );
    const [start, end, axis] = [projector.dropsFirstToken ? 1 : 0, towerTokens(this.#architecture.tower), 1];
    const kept = graph.apply("Slice", [
      features,
      graph.integers([start]),
      graph.integers([end]),
      graph.integers([axis]),
    ]);
    const hidden = this.#activate(await this.#linear(kept, `${LLAVA_PROJECTOR}.linear_1`), projector.activation);
    return this.#linear(hidden, `${LLAVA_PROJECTOR}.linear_2`);
  }

  #activate(input: string, activation: Activation): string {
    if (activation === "quick_gelu") return this.#graph.apply("com.microsoft:QuickGelu", [input], { alpha: 1.702 });
    return this.#graph.apply("Gelu", [input], { approximate: activation === "gelu" ? "none" : "tanh" });
  }

  #normalize(input: string, module: string): Promise<string> {
    return this.#layers.layerNorm(input, module, this.#architecture.tower.normEpsilon);
  }

  /** The common SigLIP-400M has rows of 4,304, which blocks do not divide. Such a matrix stays in floats. */
  #linear(input: string, module: string): Promise<string> {
    const quantizable = this.#weights.shapeOf(`${module}.weight`)[1]! % SMALLEST_BLOCK === 0;
    return (quantizable ? this.#layers : this.#floatLayers).linear(input, module);
  }
}
