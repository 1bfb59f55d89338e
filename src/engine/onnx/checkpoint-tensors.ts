import { Code, quote, StatorError } from "../../common/stator-error.js";
import type { Architecture } from "../../model/architecture.js";
import { listTensors, readSlices, type StoredTensor } from "../../model/safetensors.js";

export const EMBEDDING = "model.embed_tokens.weight";
export const HEAD = "lm_head.weight";
/** Older checkpoints store these, and `transformers` too computes them again from the config. */
const DERIVED_TENSOR = /\.rotary_emb\.inv_freq$/;
const COMPARED_AT_ONCE = 2 ** 20;

/** The tensors that the graph is built from: exactly those that the architecture calls for, each of the right shape. */
export async function matchTensors(
  files: readonly string[],
  architecture: Architecture,
): Promise<Map<string, StoredTensor>> {
  const tensors = await listTensors(files);
  if (architecture.tiedEmbeddings) await dropTiedHead(tensors);
  const shapes = expectedShapes(architecture);
  for (const [name, shape] of shapes) {
    const tensor = tensors.get(name);
    if (!tensor) throw mismatch(`tensor ${name} is missing`);
    if (tensor.shape.join() !== shape.join()) {
      throw mismatch(`tensor ${name} must have shape ${quote(shape)}, got ${quote(tensor.shape)}`);
    }
  }
  for (const name of tensors.keys()) {
    if (DERIVED_TENSOR.test(name)) tensors.delete(name);
    else if (!shapes.has(name)) throw mismatch(`tensor ${quote(name)} has no place in the model`);
  }
  return tensors;
}

/** A tied table may be stored under either name, or under both. */
async function dropTiedHead(tensors: Map<string, StoredTensor>): Promise<void> {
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

function expectedShapes(architecture: Architecture): Map<string, number[]> {
  const { vocabSize, hiddenSize, intermediateSize, heads, kvHeads, headSize, qkvBias, mlpBias } = architecture;
  const shapes = new Map<string, number[]>();
  const addLinear = (module: string, outputs: number, inputs: number, biased: boolean): void => {
    shapes.set(`${module}.weight`, [outputs, inputs]);
    if (biased) shapes.set(`${module}.bias`, [outputs]);
  };

  shapes.set(EMBEDDING, [vocabSize, hiddenSize]);
  for (let index = 0; index < architecture.layers; index++) {
    const layer = `model.layers.${index}`;
    shapes.set(`${layer}.input_layernorm.weight`, [hiddenSize]);
    addLinear(`${layer}.self_attn.q_proj`, heads * headSize, hiddenSize, qkvBias);
    addLinear(`${layer}.self_attn.k_proj`, kvHeads * headSize, hiddenSize, qkvBias);
    addLinear(`${layer}.self_attn.v_proj`, kvHeads * headSize, hiddenSize, qkvBias);
    addLinear(`${layer}.self_attn.o_proj`, hiddenSize, heads * headSize, architecture.attentionOutputBias);
    if (architecture.qkNorm) {
      shapes.set(`${layer}.self_attn.q_norm.weight`, [headSize]);
      shapes.set(`${layer}.self_attn.k_norm.weight`, [headSize]);
    }
    shapes.set(`${layer}.post_attention_layernorm.weight`, [hiddenSize]);
    addLinear(`${layer}.mlp.gate_proj`, intermediateSize, hiddenSize, mlpBias);
    addLinear(`${layer}.mlp.up_proj`, intermediateSize, hiddenSize, mlpBias);
    addLinear(`${layer}.mlp.down_proj`, hiddenSize, intermediateSize, mlpBias);
  }
  shapes.set("model.norm.weight", [hiddenSize]);
  if (!architecture.tiedEmbeddings) shapes.set(HEAD, [vocabSize, hiddenSize]);
  return shapes;
}

function mismatch(reason: string): StatorError {
  return new StatorError(Code.FailedPrecondition, `the weights do not match config.json: ${reason}`);
}
