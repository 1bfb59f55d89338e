import { create } from "@bufbuild/protobuf";
import { z } from "zod";
import { listOf, parseWith } from "../../common/parse-with.js";
import { invalid, unsupported } from "../../common/stator-error.js";
import { EmbedRequestSchema, InputType } from "../../gen/stator/v1/embed_pb.js";
import type { JsonBody } from "../../http/json.js";
import { MAX_EMBED_INPUTS } from "../../request/embed-rules.js";
import { bytesOf, type Rows, rowAt, rowCount, shapeVectors } from "../../rpc/embed/rows.js";
import type { Dialect } from "../dialect.js";
import type { FieldNames } from "../field-names.js";
import { uint32 } from "../field-types.js";
import { floatsJson } from "../float-json.js";
import { errorBody } from "../openai/error-body.js";
import { tokenList } from "../openai/parse-request.js";
import { checkRefusals, type NeutralValues } from "../parameters.js";
import { type ParsedRows, rowsRoute } from "../rows-route.js";
import { truncationFields, truncationOf } from "../truncation-fields.js";

/** The values of Cohere's, Voyage's and NVIDIA's `input_type`, and of Jina's `task`. */
const INPUT_TYPES = {
  query: InputType.QUERY,
  search_query: InputType.QUERY,
  "retrieval.query": InputType.QUERY,
  document: InputType.DOCUMENT,
  passage: InputType.DOCUMENT,
  search_document: InputType.DOCUMENT,
  "retrieval.passage": InputType.DOCUMENT,
  classification: InputType.UNSPECIFIED,
  clustering: InputType.UNSPECIFIED,
  separation: InputType.UNSPECIFIED,
  "text-matching": InputType.UNSPECIFIED,
  "": InputType.UNSPECIFIED,
};
const inputType = z.enum(Object.keys(INPUT_TYPES) as (keyof typeof INPUT_TYPES)[]).nullish();

/** Other servers' parameters that would change the vectors, or how to read them. */
const REFUSED: NeutralValues = {
  messages: [],
  prompt: ['""'],
  instruction: ['""'],
  embd_normalize: ["2"],
  embed_dtype: ['"float32"'],
  endianness: ['"native"', '"little"'],
  output_dtype: ['"float"'],
  late_chunking: ["false"],
  return_multivector: ["false"],
};

const encoding = z.enum(["float", "base64", ""]).nullish();
const dimensions = uint32.min(1).nullish();
const embeddingsBody = truncationFields.extend({
  model: z.string().nullish(),
  input: z.unknown().optional(),
  encoding_format: encoding,
  /** Jina's name. */
  embedding_type: encoding,
  dimensions,
  /** Voyage's and Cohere's name. */
  output_dimension: dimensions,
  input_type: inputType,
  task: inputType,
  prompt_name: z.string().nullish(),
  normalize: z.boolean().nullish(),
  normalized: z.boolean().nullish(),
  /** llama-server's, where 2 is the Euclidean norm. */
  embd_normalize: z.number().nullish(),
  /** vLLM's. With ids, false says that they are just what the model is to read. */
  add_special_tokens: z.boolean().nullish(),
});

/** Jina's clients may wrap each text in an object. */
const text = z.preprocess((item) => (item as { text?: unknown } | null)?.text ?? item, z.string());
const textBatch = listOf(text, MAX_EMBED_INPUTS, (item) => typeof item === "string");
const tokenBatch = listOf(tokenList, MAX_EMBED_INPUTS);

/** OpenAI's route, with the parameters that other servers have added to it. */
export const EMBEDDINGS: Dialect = {
  errorBody,
  routes: (backend) => ({ "/v1/embeddings": rowsRoute(backend, parseEmbeddings) }),
};

function parseEmbeddings({ value }: JsonBody): ParsedRows {
  const fields = parseWith(embeddingsBody, value, "the body");
  checkRefusals(value, REFUSED);
  const { fieldNames, ...inputs } = parseInput(fields.input);
  const isVerbatim = fields.add_special_tokens === false;
  if (isVerbatim && inputs.texts) throw unsupported("add_special_tokens", false);
  const request = create(EmbedRequestSchema, {
    ...inputs,
    ...truncationOf(fields),
    model: fields.model ?? "",
    inputType: INPUT_TYPES[fields.input_type || fields.task || ""],
    promptName: fields.prompt_name ?? "",
    dimensions: fields.dimensions ?? fields.output_dimension ?? 0,
    normalize: fields.normalize ?? fields.normalized ?? fields.embd_normalize === 2,
    packed: true,
    checkTokens: !isVerbatim,
  });
  const isBase64 = (fields.encoding_format || fields.embedding_type) === "base64";
  return {
    request,
    fieldNames: {
      ...fieldNames,
      max_tokens: "truncate_prompt_tokens",
      ...(fields.dimensions == null && { dimensions: "output_dimension" }),
    },
    respond: (rows) => writeList(shapeVectors(request, rows), isBase64),
  };
}

function parseInput(input: unknown): { texts?: string[]; tokens?: { ids: number[] }[]; fieldNames: FieldNames } {
  if (typeof input === "string") return { texts: [input], fieldNames: { "texts[]": "input" } };
  if (!Array.isArray(input)) throw invalid("input", "must be a string, or an array of strings or of token ids", input);
  if (typeof input[0] === "number") {
    const fieldNames = { "tokens[]": "input", "tokens[].ids": "input" };
    return { tokens: [{ ids: parseWith(tokenList, input, "input") }], fieldNames };
  }
  if (!Array.isArray(input[0])) return { texts: parseWith(textBatch, input, "input"), fieldNames: { texts: "input" } };
  const tokens = parseWith(tokenBatch, input, "input").map((ids) => ({ ids }));
  return { tokens, fieldNames: { tokens: "input", "tokens[].ids": "input[]" } };
}

function* writeList(rows: Rows, isBase64: boolean): Generator<string> {
  yield '{"object":"list","data":[';
  for (let index = 0; index < rowCount(rows); index++) {
    const row = rowAt(rows, index);
    const embedding = isBase64 ? `"${bytesOf(row).toString("base64")}"` : floatsJson(row);
    yield `${index > 0 ? "," : ""}{"object":"embedding","index":${index},"embedding":${embedding}}`;
  }
  const usage = { prompt_tokens: rows.promptTokens, total_tokens: rows.promptTokens };
  yield `],"model":${JSON.stringify(rows.routes[0]?.model)},"usage":${JSON.stringify(usage)}}`;
}
