import type { DecoderSpec } from "../../../model/decoder-spec.js";
import { readSlices, type StoredTensor } from "../../../model/safetensors.js";
import { separateExperts } from "./expert-tensors.js";
import { renameTensors, type Tensors } from "./tensor-shapes.js";

const MEDIA_TENSOR =
  /^(model\.)?(vision_model|connector|vision_tower|audio_tower|multi_modal_projector|visual|vision_embedder|embed_vision|embed_audio)\./;
/** Versions of `transformers` have put `model.` before the language model's name, after it, or both. */
const LANGUAGE_PREFIX = /^(model\.)?(text_model|language_model)\.(model\.)*/;
const COMPARED_AT_ONCE = 2 ** 20;

/** A checkpoint's language model, under the names that its spec uses. */
export function decoderTensors(stored: Tensors, spec: DecoderSpec): Tensors {
  const tensors = languageTensors(stored, spec);
  for (const { experts } of spec.layers) if (experts) separateExperts(tensors, experts);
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
  return renameTensors(stored, (name) => nameInLanguageModel(name, spec));
}

/** What a tensor is called in a text model. Undefined for those of a media encoder, and others that are not read. */
export function nameInLanguageModel(
  name: string,
  { architecture, head, unusedTensors = [] }: DecoderSpec,
): string | undefined {
  if (architecture.multimodal && MEDIA_TENSOR.test(name)) return undefined;
  const own = name.replace(LANGUAGE_PREFIX, "model.");
  if (unusedTensors.some((start) => own.startsWith(start))) return undefined;
  return name.replace(LANGUAGE_PREFIX, "") === head.name ? head.name : own;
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
