import { invalid } from "../../common/stator-error.js";
import { type Config, MAX_LAYERS, parseConfigFile, unsupported } from "../../model/config-fields.js";
import { MULTIMODAL_FAMILIES } from "../../model/multimodal-family.js";

const ACTIVATIONS = ["gelu", "gelu_pytorch_tanh", "quick_gelu"] as const;
export type Activation = (typeof ACTIVATIONS)[number];

/** A vision transformer. CLIP differs from SigLIP in a class token and a first norm, and has no patch bias. */
export interface Tower {
  type: "clip" | "siglip";
  /** The side of the square of pixels that it reads. */
  tileSize: number;
  patchSize: number;
  layers: number;
  hiddenSize: number;
  intermediateSize: number;
  heads: number;
  activation: Activation;
  normEpsilon: number;
}

export interface Idefics3Projector {
  family: "idefics3";
  /** Each square of patches with this side becomes one token. */
  scaleFactor: number;
}

export interface LlavaProjector {
  family: "llava";
  /** The states that it reads side by side, each as the number of tower layers before it. */
  featureDepths: number[];
  dropsFirstToken: boolean;
  activation: Activation;
  biased: boolean;
}

/** Every value of `config.json` that changes a tile's embeddings, with defaults filled in. */
export interface VisionArchitecture {
  tower: Tower;
  projector: Idefics3Projector | LlavaProjector;
  /** The language model's hidden size. */
  embeddingSize: number;
}

const MAX_TILE_SIZE = 2048;

/** The defaults of each config class in `transformers`. */
const BASE_TOWER = {
  hidden_size: 768,
  intermediate_size: 3072,
  num_hidden_layers: 12,
  num_attention_heads: 12,
  image_size: 224,
};
const CLIP_TOWER = { ...BASE_TOWER, patch_size: 32, hidden_act: "quick_gelu", layer_norm_eps: 1e-5 };
const SIGLIP_TOWER = { ...BASE_TOWER, patch_size: 16, hidden_act: "gelu_pytorch_tanh", layer_norm_eps: 1e-6 };
const IDEFICS3_TOWER = { ...SIGLIP_TOWER, hidden_size: 1152, num_attention_heads: 16, patch_size: 32 };

export function readVisionArchitecture(directory: string, embeddingSize: number): Promise<VisionArchitecture> {
  return parseConfigFile(directory, "config.json", (config) => {
    const family = config.identify(MULTIMODAL_FAMILIES);
    if (family === "idefics3" || family === "smolvlm") return { ...parseIdefics3(config), embeddingSize };
    if (family === "llava") return { ...parseLlava(config), embeddingSize };
    throw unsupported("architectures", config.values.architectures, "only Idefics3, SmolVLM and LLaVA take pictures");
  });
}

/** As in the tower's convolution, pixels past the last whole patch are not read. */
export function patchesPerSide({ tileSize, patchSize }: Tower): number {
  return Math.floor(tileSize / patchSize);
}

export function towerTokens(tower: Tower): number {
  return patchesPerSide(tower) ** 2 + (tower.type === "clip" ? 1 : 0);
}

/** LLaVA needs none of the layers after the last whose state it reads. */
export function layersInUse({ tower, projector }: VisionArchitecture): number {
  return projector.family === "llava" ? Math.max(...projector.featureDepths) : tower.layers;
}

/** How many rows of embeddings one tile gives. */
export function tokensPerTile({ tower, projector }: VisionArchitecture): number {
  if (projector.family === "idefics3") return towerTokens(tower) / projector.scaleFactor ** 2;
  return towerTokens(tower) - (projector.dropsFirstToken ? 1 : 0);
}

function parseIdefics3(config: Config): { tower: Tower; projector: Idefics3Projector } {
  const tower = config.section("vision_config", (own) => parseTower("siglip", own.withDefaults(IDEFICS3_TOWER)));
  const scaleFactor = config.size("scale_factor", 2);
  const side = patchesPerSide(tower);
  if (side % scaleFactor !== 0) throw invalid("scale_factor", `must divide the ${side} patches of a side`, scaleFactor);
  return { tower, projector: { family: "idefics3", scaleFactor } };
}

function parseLlava(config: Config): { tower: Tower; projector: LlavaProjector } {
  const tower = config.section("vision_config", (own) =>
    own.choice("model_type", ["clip_vision_model", "siglip_vision_model"], "clip_vision_model") === "clip_vision_model"
      ? parseTower("clip", own.withDefaults(CLIP_TOWER))
      : parseTower("siglip", own.withDefaults(SIGLIP_TOWER)),
  );
  const projector: LlavaProjector = {
    family: "llava",
    featureDepths: parseFeatureDepths(config.values.vision_feature_layer ?? -2, tower.layers + 1),
    dropsFirstToken: config.choice("vision_feature_select_strategy", ["default", "full"], "default") === "default",
    activation: config.choice("projector_hidden_act", ACTIVATIONS, "gelu"),
    biased: config.flag("multimodal_projector_bias", true),
  };
  return { tower, projector };
}

/** One Python index, or several, into the tower's embedded input followed by each layer's output. */
function parseFeatureDepths(value: unknown, states: number): number[] {
  const indices = [value].flat();
  const isIndex = (index: unknown): index is number =>
    typeof index === "number" && Number.isInteger(index) && index >= -states && index < states;
  if (indices.length === 0 || indices.length > states || !indices.every(isIndex)) {
    throw invalid("vision_feature_layer", `must be 1 to ${states} integers from ${-states} to ${states - 1}`, value);
  }
  return indices.map((index) => (index + states) % states);
}

function parseTower(type: Tower["type"], config: Config): Tower {
  config.requireNeutral({ num_channels: 3 });
  const tileSize = config.size("image_size", undefined, MAX_TILE_SIZE);
  const hiddenSize = config.size("hidden_size");
  const heads = config.size("num_attention_heads");
  if (hiddenSize % heads !== 0)
    throw invalid("num_attention_heads", `must divide the hidden size of ${hiddenSize}`, heads);
  return {
    type,
    tileSize,
    patchSize: config.size("patch_size", undefined, tileSize),
    layers: config.size("num_hidden_layers", undefined, MAX_LAYERS),
    hiddenSize,
    intermediateSize: config.size("intermediate_size"),
    heads,
    activation: config.choice("hidden_act", ACTIVATIONS),
    normEpsilon: config.positive("layer_norm_eps"),
  };
}
