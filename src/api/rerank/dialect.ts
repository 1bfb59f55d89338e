import { create } from "@bufbuild/protobuf";
import { z } from "zod";
import { isJsonObject } from "../../common/json.js";
import { listOf, parseWith } from "../../common/parse-with.js";
import { invalid, type StatorError } from "../../common/stator-error.js";
import { RerankRequestSchema } from "../../gen/stator/v1/embed_pb.js";
import { MAX_EMBED_INPUTS } from "../../request/embed-rules.js";
import { rankDocuments } from "../../rpc/embed/rows.js";
import type { Dialect } from "../dialect.js";
import { toUint32 } from "../field-types.js";
import { shortFloat } from "../float-json.js";
import { errorBody } from "../openai/error-body.js";
import { askedFor, ignoredHeaders, type NeutralValues } from "../parameters.js";
import { type ParsedRows, rowsRoute } from "../rows-route.js";
import { truncationFields, truncationOf } from "../truncation-fields.js";

const MAX_RANK_FIELDS = 64;
const IGNORED: NeutralValues = {
  max_chunks_per_doc: ["1"],
  priority: ["0"],
  relevant_spans: [],
  return_embeddings: ["false"],
  // vLLM's and TEI's.
  instruction: ['""'],
  max_tokens_per_query: ["0"],
  use_activation: ["true"],
  raw_scores: ["false"],
};

/** 0 and less are how some clients ask for all. */
const limit = z.int().nullish();
const rerankBody = truncationFields.extend({
  model: z.string().nullish(),
  query: z.string(),
  documents: listOf(z.unknown(), MAX_EMBED_INPUTS),
  top_n: limit,
  /** Voyage's name. */
  top_k: limit,
  rank_fields: listOf(z.string(), MAX_RANK_FIELDS).nullish(),
  return_documents: z.boolean().nullish(),
  max_tokens_per_doc: z.int().min(0).nullish(),
});

/** Cohere's two versions, of which Jina's API is like the first. A response has what either's clients read. */
export const RERANK: Dialect = {
  errorBody: rerankErrorBody,
  routes: (backend) => ({
    "/v1/rerank": rowsRoute(backend, ({ value }) => parseRerank(value, "1")),
    "/v2/rerank": rowsRoute(backend, ({ value }) => parseRerank(value, "2")),
  }),
};

/** Cohere's clients show `message`, and Jina's `detail`. */
function rerankErrorBody(error: StatorError): object {
  return { ...errorBody(error), message: error.message, detail: error.message };
}

function parseRerank(body: unknown, version: "1" | "2"): ParsedRows {
  const fields = parseWith(rerankBody, body, "the body");
  const { documents, rank_fields: rankFields } = fields;
  const request = create(RerankRequestSchema, {
    ...truncationOf(fields, Boolean(fields.max_tokens_per_doc)),
    model: fields.model ?? "",
    query: fields.query,
    documents: documents.map((document, index) => textOf(document, `documents[${index}]`, rankFields)),
    topN: toUint32(fields.top_n ?? fields.top_k) ?? 0,
    maxTokensPerDoc: toUint32(fields.max_tokens_per_doc) ?? 0,
  });
  // Jina's clients count on getting them back unasked.
  const returnsDocuments = fields.return_documents ?? version === "1";
  return {
    request,
    fieldNames: { max_tokens: "truncate_prompt_tokens" },
    headers: ignoredHeaders(askedFor(body, IGNORED)),
    *respond(rows) {
      yield `{"id":${JSON.stringify(request.requestId)},"model":${JSON.stringify(rows.routes[0]?.model)},"results":[`;
      for (const [rank, { index, score }] of rankDocuments(request, rows).entries()) {
        const sent = documents[index];
        const document = returnsDocuments ? (typeof sent === "string" ? { text: sent } : sent) : undefined;
        yield (rank > 0 ? "," : "") + JSON.stringify({ index, relevance_score: shortFloat(score), document });
      }
      const tokens = rows.promptTokens;
      const meta = { api_version: { version }, billed_units: { search_units: 1 }, tokens: { input_tokens: tokens } };
      yield `],"usage":${JSON.stringify({ prompt_tokens: tokens, total_tokens: tokens })},"meta":${JSON.stringify(meta)}}`;
    },
  };
}

/** Of an object, the model reads `text`, or else a line for each of the `rankFields` that it has. */
function textOf(document: unknown, field: string, rankFields: string[] | null | undefined): string {
  if (typeof document === "string") return document;
  if (!isJsonObject(document)) throw invalid(field, "must be a string or an object", document);
  const names = [...new Set(rankFields?.length ? rankFields : ["text"])];
  const lines = names
    .filter((name) => Object.hasOwn(document, name) && document[name] !== null)
    .map((name) => {
      const value = typeof document[name] === "string" ? document[name] : JSON.stringify(document[name]);
      return names.length > 1 ? `${name}: ${value}` : value;
    });
  if (lines.length > 0) return lines.join("\n");
  throw invalid(field, rankFields?.length ? "must have one of rank_fields" : 'must have a "text"', document);
}
