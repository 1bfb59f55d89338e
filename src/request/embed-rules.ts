import { invalid, quote } from "../common/stator-error.js";
import { type EmbedRequest, InputType, type RerankRequest, Truncation } from "../gen/stator/v1/embed_pb.js";
import { type ModelCard, ModelKind } from "../gen/stator/v1/model_card_pb.js";
import { checkFlow } from "./flow.js";
import { checkCount, MAX_CHARACTERS_PER_TOKEN } from "./request-limits.js";

export const MAX_EMBED_INPUTS = 2048;
/** Past this, writing each number by itself would stop the event loop. It is also gRPC's usual limit of 4 MB. */
const MAX_UNPACKED_NUMBERS = 2 ** 20;
/** In characters. A text up to this long is always tokenized whole, so that a refusal can give its exact length. */
export const WHOLE_TEXT_LENGTH = 2 ** 16;

/** Either request of EmbedService. Both give one row of numbers for each input, so they share their whole path. */
export type RowsRequest = EmbedRequest | RerankRequest;

export function isRerank(request: RowsRequest): request is RerankRequest {
  return request.$typeName === "stator.v1.RerankRequest";
}

export function kindOfRequest(request: RowsRequest): ModelKind {
  return isRerank(request) ? ModelKind.RERANK : ModelKind.EMBEDDINGS;
}

/** The field that holds the inputs, and how many it holds. */
export function inputsOf(request: RowsRequest): { field: "documents" | "tokens" | "texts"; count: number } {
  if (isRerank(request)) return { field: "documents", count: request.documents.length };
  const field = request.tokens.length > 0 ? "tokens" : "texts";
  return { field, count: request[field].length };
}

/** How many numbers the model gives for each input. */
export function widthOf(request: RowsRequest, card: ModelCard): number {
  return isRerank(request) ? 1 : card.dimensions;
}

/** The most characters of one text that are read. Spaces make no tokens in some models, but tokenizing them has a cost. */
export function longestText(maxTokens: number): number {
  return Math.max(WHOLE_TEXT_LENGTH, MAX_CHARACTERS_PER_TOKEN * maxTokens);
}

/** Checks what can be checked without knowing the model. */
export function checkRowsRequest(request: RowsRequest): void {
  checkFlow(request);
  const { field, count } = inputsOf(request);
  if (count === 0) throw invalid(field, "must have at least 1 item", 0);
  checkCount(field, count, MAX_EMBED_INPUTS);
  if (!(request.truncation in Truncation)) throw invalid("truncation", "must be a Truncation", request.truncation);
  if (isRerank(request)) return;
  if (!(request.inputType in InputType)) throw invalid("input_type", "must be an InputType", request.inputType);
  if (field === "tokens" && request.texts.length > 0)
    throw invalid("texts", "must be empty beside tokens", request.texts);
  const empty = request.tokens.findIndex(({ ids }) => ids.length === 0);
  if (empty >= 0) throw invalid(`tokens[${empty}]`, "must not be empty", []);
}

export function checkAgainstCard(request: RowsRequest, card: ModelCard): void {
  if (isRerank(request)) {
    // A query goes with every part of a request, so it has a limit even if it will be truncated.
    checkCount("query", request.query.length, longestText(card.contextLength), "characters");
    return;
  }
  const { dimensions, promptName, packed } = request;
  if (dimensions > card.dimensions)
    throw invalid("dimensions", `must be at most the model's ${card.dimensions}`, dimensions);
  if (promptName && !card.promptNames.includes(promptName)) {
    const known = card.promptNames.map(quote).join(", ");
    throw invalid(
      "prompt_name",
      known ? `must be one of ${known}` : "must be left out: the model has none",
      promptName,
    );
  }
  const numbers = inputsOf(request).count * (dimensions || card.dimensions);
  if (!packed && numbers > MAX_UNPACKED_NUMBERS)
    throw invalid("packed", `must be true for a response of over ${MAX_UNPACKED_NUMBERS} numbers`, packed);
}
