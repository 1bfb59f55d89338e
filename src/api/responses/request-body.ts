import { z } from "zod";
import { isJsonObject, type JsonSource } from "../../common/json.js";
import { listOf, parseWith } from "../../common/parse-with.js";
import { invalid } from "../../common/stator-error.js";
import { checkCount } from "../../request/request-limits.js";
import { jsonObject, REASONING_EFFORTS, uint32 } from "../field-types.js";
import { ANY_OBJECT, commonFields } from "../openai/common-fields.js";
import { askedFor, checkRefusals, type NeutralValues } from "../parameters.js";
import { inputItems } from "./items.js";
import { toolChoice } from "./tool-choice.js";
import { toolList } from "./tool-definitions.js";

const MAX_METADATA_PAIRS = 16;
const MAX_METADATA_LENGTH = 512;
const MAX_INCLUDES = 64;
/** More than a request may offer, since a conversation may define a tool again. */
const MAX_DEFINITIONS = 2048;

const REFUSED: NeutralValues = {
  background: ["false"],
  conversation: [],
  prompt: [],
  moderation: [],
  "stream_options.include_obfuscation": ["false"],
};

/** Clients send most of these unasked, so the response names them instead of refusing. */
const IGNORED: NeutralValues = {
  "text.verbosity": ['"medium"'],
  "reasoning.summary": [],
  "reasoning.generate_summary": [],
  "reasoning.mode": ['"standard"'],
  "reasoning.context": ['"auto"'],
  truncation: ['"disabled"'],
  context_management: ["[]"],
  // Chat's names for `max_output_tokens`, `text.format` and `reasoning.effort`, which ported code often keeps.
  max_tokens: [],
  max_completion_tokens: [],
  response_format: [],
  reasoning_effort: [],
};

const format = z.discriminatedUnion(
  "type",
  [
    z.object({ type: z.literal(["text", "json_object"]) }),
    z.object({
      type: z.literal("json_schema"),
      name: z
        .string()
        .nullish()
        .transform((name) => name ?? "response"),
      schema: jsonObject,
      strict: z.boolean().nullish(),
    }),
  ],
  "must be one of text, json_object, json_schema",
);

/** OpenAI's own sampling fields, and those of chat completions that other servers take here too. */
const sampling = commonFields.pick({
  model: true,
  temperature: true,
  top_p: true,
  top_k: true,
  min_p: true,
  seed: true,
  stop: true,
  presence_penalty: true,
  frequency_penalty: true,
  repetition_penalty: true,
  logit_bias: true,
  min_tokens: true,
  ignore_eos: true,
  cache_salt: true,
  worker_id: true,
  stream: true,
});

const requestBody = sampling.extend({
  input: inputItems.nullish().transform((items) => items ?? []),
  instructions: z.string().nullish(),
  previous_response_id: z.string().nullish(),
  store: z.boolean().nullish(),
  tools: toolList.nullish().transform((tools) => tools ?? []),
  tool_choice: toolChoice.nullish().transform((choice) => choice ?? { type: "auto" as const }),
  parallel_tool_calls: z.boolean().nullish(),
  max_output_tokens: z.int().min(1).nullish(),
  top_logprobs: uint32.nullish(),
  include: listOf(z.string(), MAX_INCLUDES).nullish(),
  text: z.object({ format: format.nullish(), verbosity: commonFields.shape.verbosity }).nullish(),
  reasoning: z.object({ effort: z.enum(REASONING_EFFORTS).nullish() }).nullish(),
  truncation: z.enum(["auto", "disabled"]).nullish(),
  metadata: jsonObject.nullish(),
  chat_template_kwargs: jsonObject.nullish(),
});

export type RequestBody = z.output<typeof requestBody>;

export function parseBody(value: unknown): RequestBody {
  checkRefusals(value, REFUSED);
  checkCount("the body", countTools(value), MAX_DEFINITIONS, "tools");
  const body = parseWith(requestBody, value, "the body");
  const pairs = Object.entries(body.metadata ?? {});
  checkCount("metadata", pairs.length, MAX_METADATA_PAIRS);
  for (const text of pairs.flat()) {
    if (typeof text !== "string" || text.length > MAX_METADATA_LENGTH)
      throw invalid("metadata", `must hold strings of at most ${MAX_METADATA_LENGTH} characters`, text);
  }
  return body;
}

/** Each list has a limit, but lists nest, and checking tens of thousands of tools takes a second. */
function countTools(holder: unknown): number {
  if (!isJsonObject(holder)) return 0;
  const [tools, items] = [holder.tools, holder.input].map((list): unknown[] => (Array.isArray(list) ? list : []));
  return tools!.concat(items).reduce<number>((sum, inner) => sum + countTools(inner), tools!.length);
}

/** What the request asks for that has no effect. Each name is a constant, so it is safe in a header. */
export function ignoredIn(value: unknown, { tools, input }: RequestBody): string[] {
  const offered = [...tools, ...input.flatMap((item) => (item.type === "additional_tools" ? item.tools : []))];
  const hosted = [
    ...offered.flatMap((tool) => (tool.type === "hosted" ? [`tools.${tool.tool}`] : [])),
    ...input.flatMap((item) => (item.type === "hosted" ? [`input.${item.tool}`] : [])),
  ];
  return [...askedFor(value, IGNORED), ...new Set(hosted)];
}

/** As it was written. */
export function answerSchemaOf({ text }: RequestBody, source: JsonSource): string | undefined {
  if (text?.format?.type === "json_schema") return source.at("text", "format", "schema").text;
  return text?.format?.type === "json_object" ? ANY_OBJECT : undefined;
}
