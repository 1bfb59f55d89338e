import { create } from "@bufbuild/protobuf";
import { z } from "zod";
import { JsonSource } from "../../common/json.js";
import { listOf, parseWith } from "../../common/parse-with.js";
import { invalid } from "../../common/stator-error.js";
import { type Start, StartSchema } from "../../gen/stator/v1/generate_pb.js";
import type { JsonBody } from "../../http/json.js";
import { MAX_MESSAGES, MAX_STOP_STRINGS } from "../../request/request-limits.js";
import type { ParsedCount } from "../count-route.js";
import type { ParsedRequest } from "../dialect.js";
import type { FieldNames } from "../field-names.js";
import { jsonObject, REASONING_EFFORTS, toUint32 } from "../field-types.js";
import { askedFor, ignoredHeaders, type NeutralValues } from "../parameters.js";
import { Conversation } from "./conversation.js";
import { streamEncoder, wholeEncoder } from "./encoders.js";
import { message, textContent } from "./request-blocks.js";
import { toolFields, toToolSet } from "./tools.js";

/** Proxies refuse a response whose headers pass a few kilobytes. */
const MAX_IGNORED_TOOLS = 32;

const outputFormat = z.object({ type: z.literal("json_schema"), schema: jsonObject }).nullish();

/** Ranges that gRPC clients must keep too are checked once, in the gateway. */
const messagesBody = z.object({
  model: z.string().nullish(),
  system: textContent.nullish(),
  messages: listOf(message, MAX_MESSAGES),
  ...toolFields.shape,
  max_tokens: z.int().min(0).nullish(),
  temperature: z.number().nullish(),
  top_p: z.number().nullish(),
  top_k: z.int().min(-1).nullish(),
  stop_sequences: listOf(z.string(), MAX_STOP_STRINGS).nullish(),
  stream: z.boolean().nullish(),
  thinking: z
    .object({ type: z.enum(["enabled", "adaptive", "between_tools", "disabled"]), display: z.string().nullish() })
    .nullish(),
  output_config: z.object({ effort: z.enum(REASONING_EFFORTS).nullish(), format: outputFormat }).nullish(),
  output_format: outputFormat,
  // Stator's own, as in a chat completion.
  seed: z.int().nullish(),
  cache_salt: z.string().nullish(),
});
type Fields = z.output<typeof messagesBody>;

/** What changes the answer at Anthropic, and has no effect here. */
const IGNORED: NeutralValues = {
  "thinking.budget_tokens": [],
  "output_config.task_budget": [],
  context_management: ["{}"],
  compaction: [],
  container: [],
  mcp_servers: ["[]"],
};

const FIELD_NAMES: FieldNames = {
  stop: "stop_sequences",
  "allowed_tools.*": "tool_choice",
  single_tool_call: "tool_choice.disable_parallel_tool_use",
  continue_final_message: "messages",
  "tagged.*": "tools",
  "constraint.tagged.*": "tools",
  "constraint.tag_list.*": "tools",
};

export function parseMessagesRequest(body: JsonBody): ParsedRequest {
  const { fields, start, ignored, names } = readRequest(body);
  const options = {
    onlyWarmsCache: fields.max_tokens === 0,
    hidesThinking: fields.thinking?.display === "omitted",
    eagerTools: new Set(fields.tools?.filter((tool) => tool.eager_input_streaming).map(({ name }) => name ?? "")),
  };
  return {
    starts: [start],
    encoder: fields.stream ? streamEncoder(start, options) : wholeEncoder(start, options),
    headers: ignoredHeaders(ignored),
    fieldNames: () => names,
  };
}

export function parseCountRequest(body: JsonBody): ParsedCount {
  const { start, names } = readRequest(body);
  return { start, fieldNames: () => names, respond: ({ tokens }) => ({ input_tokens: tokens.length }) };
}

function readRequest({ value, text }: JsonBody): {
  fields: Fields;
  start: Start;
  ignored: string[];
  names: FieldNames;
} {
  const fields = parseWith(messagesBody, value, "the body");
  if (fields.messages.length === 0) throw invalid("messages", "must have at least 1 item", 0);
  const source = new JsonSource(text);
  const conversation = new Conversation(fields.system ?? [], fields.messages, source);
  const tools = toToolSet(fields, conversation.toolNames, source);
  const format = fields.output_config?.format ? "output_config.format" : fields.output_format && "output_format";
  const chat = {
    ...tools.chat,
    messages: conversation.chatMessages(),
    continueFinalMessage: conversation.isPrefilled,
    templateVariables: templateVariablesOf(fields),
    // Every request has them, and a model that cannot think must still answer.
    templateVariablesAreHints: true,
  };
  const start = create(StartSchema, {
    model: fields.model ?? "",
    input: { case: "chat", value: chat },
    // A prompt is computed only for the sake of a token.
    maxTokens: fields.max_tokens === 0 ? 1 : toUint32(fields.max_tokens),
    sampling: {
      temperature: fields.temperature ?? undefined,
      topP: fields.top_p ?? undefined,
      topK: toUint32(fields.top_k),
      seed: fields.seed == null ? undefined : BigInt(fields.seed),
    },
    // Front ends send an empty string for a box that was left blank.
    stop: fields.stop_sequences?.some(Boolean) ? fields.stop_sequences : [],
    constraint: format
      ? { form: { case: "jsonSchema", value: source.at(...format.split("."), "schema").text } }
      : undefined,
    cacheSalt: fields.cache_salt ?? "",
  });
  const ignored = [
    ...askedFor(value, IGNORED),
    ...tools.ignored.slice(0, MAX_IGNORED_TOOLS),
    ...[...conversation.ignoredTypes].map((type) => `messages[].content[].${type}`),
  ];
  // Without a format, the gateway made the constraint of the tools.
  const schema = format ? `${format}.schema` : "tools";
  const formatNames = { json_schema: schema, "constraint.json_schema": schema, "constraint.*": format ?? "tools" };
  const names = Object.assign(conversation.fieldNames(), FIELD_NAMES, formatNames, tools.fieldNames);
  return { fields, start, ignored, names };
}

/** Thinking is off unless it is asked for, since clients that do not ask read the answer from the first block. */
function templateVariablesOf({ thinking, output_config }: Fields): string {
  const isThinking = !!thinking && thinking.type !== "disabled";
  return JSON.stringify({ enable_thinking: isThinking, reasoning_effort: output_config?.effort ?? undefined });
}
