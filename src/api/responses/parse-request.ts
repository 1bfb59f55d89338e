import { create } from "@bufbuild/protobuf";
import { JsonSource } from "../../common/json.js";
import { pace } from "../../common/pace.js";
import { type Start, StartSchema } from "../../gen/stator/v1/generate_pb.js";
import type { JsonBody } from "../../http/json.js";
import type { Caller } from "../../rpc/admission.js";
import type { StartInit } from "../../rpc/generate/types.js";
import type { ParsedRequest } from "../dialect.js";
import type { FieldNames } from "../field-names.js";
import { seedOf, toSharedStart } from "../openai/common-fields.js";
import { templateVariablesOf } from "../openai/parse-request.js";
import { ignoredHeaders } from "../parameters.js";
import { gatherConversation, responseIdsIn } from "./conversation.js";
import { streamEncoder, wholeEncoder } from "./encoders.js";
import { itemId, newResponseId } from "./item-ids.js";
import type { Item } from "./items.js";
import { answerSchemaOf, ignoredIn, parseBody, type RequestBody } from "./request-body.js";
import { ResponseDraft } from "./response-draft.js";
import { entryOf, type ResponseStore } from "./response-store.js";
import { toMessages } from "./to-messages.js";
import { toChatTools } from "./tool-choice.js";
import { clientToolsIn } from "./tool-definitions.js";
import { Toolbox } from "./toolbox.js";

export async function parseRequest(
  { value, text }: JsonBody,
  caller: Caller,
  store: ResponseStore,
): Promise<ParsedRequest> {
  const body = parseBody(value);
  const source = new JsonSource(text);
  await store.gather(caller, responseIdsIn(body));
  const { previous, entries, own, fieldOf, recalledBytes } = gatherConversation(body, source, store, caller);
  // The reading of the body was paced by its length, which says nothing of what it recalls.
  await pace(recalledBytes / 200);
  const toolbox = new Toolbox(
    body.tools.length > 0 ? clientToolsIn(body.tools, source.at("tools"), "tools") : [],
    entries.flatMap(({ tools }) => tools),
  );
  const lead: Item[] = body.instructions
    ? [{ type: "message", role: "system", content: [{ type: "text", text: body.instructions }] }]
    : [];
  const { messages, origins } = toMessages([...lead, ...entries.map(({ item }) => item)], toolbox);
  const chat = {
    messages,
    ...toChatTools(toolbox, body.tool_choice, body.parallel_tool_calls ?? true),
    templateVariables: templateVariablesOf({ ...body, reasoning_effort: body.reasoning?.effort }, {}, source),
  };

  const id = newResponseId();
  const draft = new ResponseDraft(id, body, toolbox, own.length, (output, json) => {
    if (body.store === false) return;
    for (const [place, { item }] of own.entries()) item.id ||= itemId(item.type, id, place);
    store.put(
      caller,
      { id, previous, entries: [...own, ...output.map((item) => entryOf(item))], inputCount: own.length },
      json,
    );
  });
  const ignored = ignoredIn(value, body);
  const originOf = (index: number): string => (index < lead.length ? "instructions" : fieldOf(index - lead.length));
  return {
    starts: [toStart(body, source, { case: "chat", value: chat })],
    encoder: body.stream ? streamEncoder(draft) : wholeEncoder(draft),
    headers: ignoredHeaders(ignored),
    extraWeight: recalledBytes,
    fieldNames: () => ({ ...fieldNamesOf(body, origins.map(originOf)), ...toolbox.fieldNames }),
  };
}

function toStart(body: RequestBody, source: JsonSource, input: StartInit["input"]): Start {
  const shared = toSharedStart({ ...body, max_tokens: body.max_output_tokens }, source);
  const schema = answerSchemaOf(body, source);
  const isScored = body.top_logprobs || body.include?.includes("message.output_text.logprobs");
  const start = create(StartSchema, {
    ...shared,
    input,
    constraint: schema === undefined ? undefined : { form: { case: "jsonSchema", value: schema } },
    logprobs: isScored ? (body.top_logprobs ?? 0) : undefined,
  } as StartInit);
  start.sampling!.seed = seedOf(body, 0);
  return start;
}

/** `origins` has the field that gave each message. */
function fieldNamesOf({ text }: RequestBody, origins: string[]): FieldNames {
  const format = text?.format?.type ?? "text";
  // Without a format, the gateway made the constraint of the tools.
  const constraint = format === "text" ? "tools" : "text.format";
  const schema = format === "json_schema" ? "text.format.schema" : constraint;
  return {
    prompt: "input",
    "messages.*": "input",
    ...Object.fromEntries(origins.map((field, index) => [`messages[${index}].*`, field])),
    max_tokens: "max_output_tokens",
    logprobs: "top_logprobs",
    json_schema: schema,
    "tagged.*": "tools",
    "constraint.*": constraint,
    "constraint.json_schema": schema,
    "constraint.tagged.*": "tools",
    "constraint.tag_list.*": "tools",
    template_variables: "chat_template_kwargs",
    "allowed_tools.*": "tool_choice",
    single_tool_call: "parallel_tool_calls",
  };
}
