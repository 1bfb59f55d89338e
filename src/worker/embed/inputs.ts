// Turns one input of a request into what the model reads.
import { Code, contextExceeded, StatorError } from "../../common/stator-error.js";
import type { Embedder, EmbedderFacts, EmbedderInput } from "../../embedding/embedder.js";
import { type EmbedRequest, InputType, Truncation } from "../../gen/stator/v1/embed_pb.js";
import { isRerank, longestText, type RowsRequest } from "../../request/embed-rules.js";

/** What checkpoints call these prompts, the likeliest first. */
const PROMPT_NAMES: Partial<Record<InputType, string[]>> = {
  [InputType.QUERY]: ["query", "search_query", "retrieval.query"],
  [InputType.DOCUMENT]: ["document", "passage", "corpus", "search_document", "retrieval.passage"],
};

/** The size of cl100k_base, in which OpenAI's clients write their ids. */
const TIKTOKEN_IDS = 100_277;
const OTHER_VOCABULARY =
  "They may be another tokenizer's: send text instead. With LangChain's OpenAIEmbeddings, which sends tiktoken's " +
  "ids, set check_embedding_ctx_length=False";

/** `contextLength` is the worker's limit. Throws if the input is past the limit and may not be truncated. */
export async function inputAt(
  request: RowsRequest,
  index: number,
  embedder: Embedder,
  contextLength: number,
  signal: AbortSignal,
): Promise<EmbedderInput> {
  const { truncation } = request;
  const maxTokens = Math.min(request.maxTokens || contextLength, contextLength);
  if (!isRerank(request) && request.tokens.length > 0) return fromIds(request, index, embedder.facts, maxTokens);
  const truncate = truncation !== Truncation.UNSPECIFIED;
  const options = { maxTokens, truncate, keepsEnd: truncation === Truncation.START, signal };
  const input = await (isRerank(request)
    ? embedder.tokenize(
        { query: request.query, document: request.documents[index]! },
        { ...options, maxDocumentTokens: request.maxTokensPerDoc || undefined },
      )
    : embedder.tokenize(request.texts[index]!, { ...options, promptName: promptNameOf(request, embedder.facts) }));
  if (truncate || (input.length <= maxTokens && !input.isLowerBound)) return input;
  const [field, text, beside] = isRerank(request)
    ? [`documents[${index}]`, request.documents[index]!, " together with the query"]
    : [`texts[${index}]`, request.texts[index]!, ""];
  if (input.length <= maxTokens)
    throw tooLong(field, `${text.length} characters`, longestText(embedder.facts.maxTokens));
  throw tooLong(field, `${input.isLowerBound ? "at least " : ""}${input.length} tokens${beside}`, maxTokens);
}

function promptNameOf({ promptName, inputType }: EmbedRequest, { prompts }: EmbedderFacts): string | undefined {
  return promptName || PROMPT_NAMES[inputType]?.find((name) => prompts.has(name));
}

/** Ids of another vocabulary would give vectors that look right and mean nothing, so any sign of them is an error. */
function fromIds(
  { tokens, truncation, checkTokens }: EmbedRequest,
  index: number,
  { vocabSize, specialTokens: { before, after } }: EmbedderFacts,
  maxTokens: number,
): EmbedderInput {
  const [field, { ids }] = [`tokens[${index}]`, tokens[index]!];
  const foreign = (fault: string): StatorError =>
    new StatorError(Code.InvalidArgument, `${field} ${fault}. ${OTHER_VOCABULARY}`, { field });
  const unknown = ids.find((id) => id >= vocabSize);
  if (unknown !== undefined) throw foreign(`must have ids below the vocabulary size of ${vocabSize}, got ${unknown}`);
  const end = ids.length - after.length;
  if (end < before.length || before.some((id, at) => ids[at] !== id) || after.some((id, at) => ids[end + at] !== id)) {
    const rules = [
      before.length > 0 && `begin with ${before.join(", ")}`,
      after.length > 0 && `end with ${after.join(", ")}`,
    ];
    throw foreign(`must have the model's special tokens: its ids must ${rules.filter(Boolean).join(" and ")}`);
  }
  // A low id at one end alone is no proof: to tiktoken, 1 is a quotation mark.
  const isProven = (before.length > 0 && after.length > 0) || [...before, ...after].some((id) => id >= TIKTOKEN_IDS);
  if (checkTokens && !isProven)
    throw foreign(
      "must come with add_special_tokens: false, since this model's special tokens cannot prove them its own",
    );
  if (ids.length <= maxTokens) return { ids };
  const room = maxTokens - before.length - after.length;
  if (truncation === Truncation.UNSPECIFIED || room < 0) throw tooLong(field, `${ids.length} tokens`, maxTokens);
  const from = truncation === Truncation.START ? end - room : before.length;
  return { ids: [...before, ...ids.slice(from, from + room), ...after] };
}

function tooLong(field: string, size: string, limit: number): StatorError {
  return contextExceeded(field, `${field} has ${size}, and the limit is ${limit}: shorten it, or ask for truncation`);
}
