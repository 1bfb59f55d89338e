import { create } from "@bufbuild/protobuf";
import { EmbedRequestSchema, RerankRequestSchema } from "../../src/gen/stator/v1/embed_pb.js";
import { ModelInput, ModelKind } from "../../src/gen/stator/v1/model_card_pb.js";

export const EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2";
export const RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2";

const TEXT_CARD = { input: ModelInput.TEXT, tokenizer: undefined, contextLength: 512, fingerprint: "first" };
export const EMBEDDER_CARD = { ...TEXT_CARD, name: "vectors", kinds: [ModelKind.EMBEDDINGS], dimensions: 3 };
export const RERANKER_CARD = { ...TEXT_CARD, name: "scores", kinds: [ModelKind.RERANK] };

/** A text of about `length` characters that begins with its number. */
export const numbered = (number: number, length = 0) => `${number} `.padEnd(length, "x");
/** What a scripted worker makes of such a text. */
export const vectorOf = (text: string, mark = 1) => [Number.parseInt(text, 10) || 0, text.length, mark];

export const embedRequest = (fields) => create(EmbedRequestSchema, { packed: true, ...fields });
export const rerankRequest = (fields) => create(RerankRequestSchema, fields);
export const rowsContext = (signal = new AbortController().signal) => ({ signal, traceparent: "", reserve() {} });

export const listsOf = ({ values, width }) =>
  Array.from({ length: values.length / width }, (_, row) => [...values.subarray(row * width, (row + 1) * width)]);

/** EmbedService as the plainest worker would serve it: unpacked, and unsorted. `behave` may wait or throw first. */
export function scriptedHandlers(behave = (_request, _context): unknown => undefined, mark = 1) {
  return {
    async embed(request, context) {
      await behave(request, context);
      const texts = [...request.texts, ...request.tokens.map(({ ids }) => ids.join(" "))];
      return { embeddings: texts.map((text) => ({ values: vectorOf(text, mark) })), promptTokens: texts.length };
    },
    async rerank(request, context) {
      await behave(request, context);
      const results = request.documents.map((text, index) => ({ index, score: vectorOf(text)[0] }));
      return { results: results.reverse(), promptTokens: results.length };
    },
  };
}
