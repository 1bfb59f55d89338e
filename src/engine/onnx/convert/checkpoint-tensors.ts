import type { DecoderSpec } from "../../../model/decoder-spec.js";
import { readSlices, type StoredTensor } from "../../../model/safetensors.js";
import { renameTensors, type Tensors } from "./tensor-shapes.js";

const MEDIA_TENSOR = /^(model\.)?(vision_model|connector|vision_tower|audio_tower|multi_modal_projector)\./;
/** Versions of `transformers` have put `model.` before the language model's name, after it, or both. */
const LANGUAGE_PREFIX = /^(model\.)?(text_model|language_model)\.(model\.)*/;
const COMPARED_AT_ONCE = 2 ** 20;

/** A checkpoint's language model, under the names that its spec uses. */
export function decoderTensors(stored: Tensors, spec: DecoderSpec): Tensors {
  const tensors = languageTensors(stored, spec);
  const head = tensors.get(spec.head.name);
  if (!spec.architecture.tiedEmbeddings || !head) return tensors;
  // A tied table may be stored under either name, or under both.
  if (!tensors.has(spec.embedding.name)) tensors.set(spec.embedding.name, head);
  tensors.delete(spec.head.name);
  return tensors;
}

/** Whether the checkpoint stores both an embedding and a head, with different values. */
export async function hasOwnHead(stored: Tensors, spec: DecoderSpec): Promise<boolean> {
  const tensors = languageTensors(stored, spec);
  const [embedding, head] = [tensors.get(spec.embedding.name), tensors.get(spec.head.name)];
  return embedding !== undefined && head !== undefined && !(await haveEqualValues(embedding, head));
}

function languageTensors(stored: Tensors, spec: DecoderSpec): Tensors {
  return spec.architecture.multimodal
    ? renameTensors(stored, (name) => nameInLanguageModel(name, spec))
    : new Map(stored);
}

/** What a multimodal checkpoint's tensor is called in a text model. Undefined for those of the media encoder. */
function nameInLanguageModel(name: string, { head }: DecoderSpec): string | undefined {
  if (MEDIA_TENSOR.test(name)) return undefined;
  return name.replace(LANGUAGE_PREFIX, "") === head.name ? head.name : name.replace(LANGUAGE_PREFIX, "model.");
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
