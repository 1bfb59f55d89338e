import type { DecoderSpec } from "../../../model/decoder-spec.js";
import { readSlices, type StoredTensor } from "../../../model/safetensors.js";
import { mismatch, renameTensors, type Tensors } from "./tensor-shapes.js";

const MEDIA_TENSOR = /^(model\.)?(vision_model|connector|vision_tower|audio_tower|multi_modal_projector)\./;
/** Versions of `transformers` have put `model.` before the language model's name, after it, or both. */
const LANGUAGE_PREFIX = /^(model\.)?(text_model|language_model)\.(model\.)*/;
const COMPARED_AT_ONCE = 2 ** 20;

/** A checkpoint's language model, under the names that its spec uses. */
export async function decoderTensors(stored: Tensors, spec: DecoderSpec): Promise<Tensors> {
  const { multimodal, tiedEmbeddings } = spec.architecture;
  const tensors = multimodal ? renameTensors(stored, (name) => nameInLanguageModel(name, spec)) : new Map(stored);
  if (tiedEmbeddings) await dropTiedHead(tensors, spec);
  return tensors;
}

/** What a multimodal checkpoint's tensor is called in a text model. Undefined for those of the media encoder. */
function nameInLanguageModel(name: string, { head }: DecoderSpec): string | undefined {
  if (MEDIA_TENSOR.test(name)) return undefined;
  return name.replace(LANGUAGE_PREFIX, "") === head.name ? head.name : name.replace(LANGUAGE_PREFIX, "model.");
}

/** A tied table may be stored under either name, or under both. */
async function dropTiedHead(tensors: Tensors, spec: DecoderSpec): Promise<void> {
  const head = tensors.get(spec.head.name);
  if (!head) return;
  const embedding = tensors.get(spec.embedding.name) ?? head;
  if (embedding !== head && !(await haveEqualValues(embedding, head))) {
    throw mismatch(`tie_word_embeddings is true, but ${spec.head.name} differs from ${spec.embedding.name}`);
  }
  tensors.set(spec.embedding.name, embedding);
  tensors.delete(spec.head.name);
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
