import { renameTensors, TensorShapes, type Tensors } from "../../engine/onnx/convert/tensor-shapes.js";
import type { AudioConfig, DecoderShape, StackShape } from "./audio-config.js";
import { WINDOW_POSITIONS } from "./window-lengths.js";

export const CONVOLUTION_KERNEL = 3;
export const PROJECTOR = "multi_modal_projector.linear";
export const TOKEN_TABLE = "decoder.embed_tokens.weight";
export const HEAD = "proj_out";

/** The decoder's keys and values of the sound are the same at every step, so the encoder's graph computes them. */
const SOUND_PROJECTION = /^decoder\.layers\.\d+\.encoder_attn\.[kv]_proj\./;

/** The tensors of the encoder's graph, under Whisper's names. */
export function selectEncoderTensors(stored: Tensors, config: AudioConfig): Tensors {
  const { width, melBins, layers } = config.encoder;
  const shapes = new TensorShapes();
  shapes.add("encoder.conv1.weight", [width, melBins, CONVOLUTION_KERNEL]);
  shapes.add("encoder.conv1.bias", [width]);
  shapes.add("encoder.conv2.weight", [width, width, CONVOLUTION_KERNEL]);
  shapes.add("encoder.conv2.bias", [width]);
  shapes.add("encoder.embed_positions.weight", [WINDOW_POSITIONS, width]);
  for (let index = 0; index < layers; index++) addLayer(shapes, `encoder.layers.${index}`, config.encoder);
  shapes.addLayerNorm("encoder.layer_norm", width);

  if (config.family === "qwen2_audio") {
    shapes.addLinear(PROJECTOR, config.embeddingSize, width, true);
    return shapes.select(withPlainNames(stored), (name) => /^(language_model|lm_head)\./.test(name));
  }
  for (let index = 0; index < config.decoder.layers; index++) {
    addKeysAndValues(shapes, `decoder.layers.${index}.encoder_attn`, width);
  }
  return shapes.select(withPlainNames(stored), (name) => name.startsWith("decoder.") || name === `${HEAD}.weight`);
}

/** The tensors of the graph of Whisper's decoder. */
export function selectDecoderTensors(stored: Tensors, shape: DecoderShape): Tensors {
  const { width, layers, vocabSize, contextLength, tiedEmbeddings } = shape;
  const shapes = new TensorShapes();
  shapes.add(TOKEN_TABLE, [vocabSize, width]);
  shapes.add("decoder.embed_positions.weight", [contextLength, width]);
  for (let index = 0; index < layers; index++) {
    addLayer(shapes, `decoder.layers.${index}`, shape);
    addQueriesAndOutput(shapes, `decoder.layers.${index}.encoder_attn`, width);
  }
  shapes.addLayerNorm("decoder.layer_norm", width);
  shapes.addLinear(HEAD, vocabSize, width, false);

  const tensors = withPlainNames(stored);
  const table = tensors.get(TOKEN_TABLE);
  if (tiedEmbeddings && table && !tensors.has(`${HEAD}.weight`)) tensors.set(`${HEAD}.weight`, table);
  return shapes.select(tensors, (name) => name.startsWith("encoder.") || SOUND_PROJECTION.test(name));
}

function withPlainNames(stored: Tensors): Tensors {
  return renameTensors(stored, (name) => name.replace(/^model\./, "").replace(/^audio_tower\./, "encoder."));
}

function addLayer(shapes: TensorShapes, layer: string, { width, innerWidth }: StackShape): void {
  addQueriesAndOutput(shapes, `${layer}.self_attn`, width);
  addKeysAndValues(shapes, `${layer}.self_attn`, width);
  shapes.addLayerNorm(`${layer}.final_layer_norm`, width);
  shapes.addLinear(`${layer}.fc1`, innerWidth, width, true);
  shapes.addLinear(`${layer}.fc2`, width, innerWidth, true);
}

function addQueriesAndOutput(shapes: TensorShapes, attention: string, width: number): void {
  shapes.addLayerNorm(`${attention}_layer_norm`, width);
  shapes.addLinear(`${attention}.q_proj`, width, width, true);
  shapes.addLinear(`${attention}.out_proj`, width, width, true);
}

function addKeysAndValues(shapes: TensorShapes, attention: string, width: number): void {
  shapes.addLinear(`${attention}.k_proj`, width, width, false);
  shapes.addLinear(`${attention}.v_proj`, width, width, true);
}
