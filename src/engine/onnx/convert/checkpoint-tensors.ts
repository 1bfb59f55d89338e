import type { Architecture } from "../../../model/architecture.js";
import { readSlices, type StoredTensor } from "../../../model/safetensors.js";
import { mismatch, renameTensors, TensorShapes, type Tensors } from "./tensor-shapes.js";

export const EMBEDDING = "model.embed_tokens.weight";
export const HEAD = "lm_head.weight";
/** Older checkpoints store these, and `transformers` too computes them again from the config. */
const DERIVED_TENSOR = /\.rotary_emb\.inv_freq$/;
const MEDIA_TENSOR = /^(model\.)?(vision_model|connector|vision_tower|audio_tower|multi_modal_projector)\./;
/** Versions of `transformers` have put `model.` before the language model's name, after it, or both. */
const LANGUAGE_PREFIX = /^(model\.)?(text_model|language_model)\.(model\.)*/;
const COMPARED_AT_ONCE = 2 ** 20;

/** The tensors that the graph is built from: exactly those that the architecture calls for, each of the right shape. */
export async function matchTensors(stored: Tensors, architecture: Architecture): Promise<Tensors> {
  const tensors = architecture.multimodal ? renameTensors(stored, nameInLanguageModel) : new Map(stored);
  if (architecture.tiedEmbeddings) await dropTiedHead(tensors);
  return expectedShapes(architecture).select(tensors, (name) => DERIVED_TENSOR.test(name));
}

/** What a multimodal checkpoint's tensor is called in a text model. Undefined for those of the media encoder. */
function nameInLanguageModel(name: string): string | undefined {
  if (MEDIA_TENSOR.test(name)) return undefined;
  return name.replace(LANGUAGE_PREFIX, "") === HEAD ? HEAD : name.replace(LANGUAGE_PREFIX, "model.");
}

/** A tied table may be stored under either name, or under both. */
async function dropTiedHead(tensors: Tensors): Promise<void> {
  const head = tensors.get(HEAD);
  if (!head) return;
  const embedding = tensors.get(EMBEDDING) ?? head;
  if (embedding !== head && !(await haveEqualValues(embedding, head))) {
    throw mismatch(`tie_word_embeddings is true, but ${HEAD} differs from ${EMBEDDING}`);
  }
  tensors.set(EMBEDDING, embedding);
  tensors.delete(HEAD);
}

async function haveEqualValues(first: StoredTensor, second: StoredTensor): Promise<boolean> {
  if (first.shape.join() !== second.shape.join()) return false;
  const others = readSlices(second, COMPARED_AT_ONCE);
  try {
    for await (const { values } of readSlices(first, COMPARED_AT_ONCE)) {
      const other = await others.next();
      if (other.done || !Buffer.from(values.buffer).equals(Buffer.from(other.value.values.buffer))) return false;
    }
    return true;
  } finally {
    await others.return(undefined);
  }
}

function expectedShapes(architecture: Architecture): TensorShapes {
  const { vocabSize, hiddenSize, intermediateSize, heads, kvHeads, headSize, qkvBias, mlpBias } = architecture;
  const shapes = new TensorShapes();
  shapes.add(EMBEDDING, [vocabSize, hiddenSize]);
  for (let index = 0; index < architecture.layers; index++) {
    const layer = `model.layers.${index}`;
    shapes.add(`${layer}.input_layernorm.weight`, [hiddenSize]);
    shapes.addLinear(`${layer}.self_attn.q_proj`, heads * headSize, hiddenSize, qkvBias);
    shapes.addLinear(`${layer}.self_attn.k_proj`, kvHeads * headSize, hiddenSize, qkvBias);
    shapes.addLinear(`${layer}.self_attn.v_proj`, kvHeads * headSize, hiddenSize, qkvBias);
    shapes.addLinear(`${layer}.self_attn.o_proj`, hiddenSize, heads * headSize, architecture.attentionOutputBias);
    if (architecture.qkNorm) {
      shapes.add(`${layer}.self_attn.q_norm.weight`, [headSize]);
      shapes.add(`${layer}.self_attn.k_norm.weight`, [headSize]);
    }
    shapes.add(`${layer}.post_attention_layernorm.weight`, [hiddenSize]);
    shapes.addLinear(`${layer}.mlp.gate_proj`, intermediateSize, hiddenSize, mlpBias);
    shapes.addLinear(`${layer}.mlp.up_proj`, intermediateSize, hiddenSize, mlpBias);
    shapes.addLinear(`${layer}.mlp.down_proj`, hiddenSize, intermediateSize, mlpBias);
  }
  shapes.add("model.norm.weight", [hiddenSize]);
  if (!architecture.tiedEmbeddings) shapes.add(HEAD, [vocabSize, hiddenSize]);
  return shapes;
}
