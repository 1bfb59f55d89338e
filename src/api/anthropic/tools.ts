import type { MessageInitShape } from "@bufbuild/protobuf";
import { z } from "zod";
import type { JsonSource } from "../../common/json.js";
import { listOf } from "../../common/parse-with.js";
import { invalid } from "../../common/stator-error.js";
import { type ChatSchema, ToolChoice } from "../../gen/stator/v1/generate_pb.js";
import { MAX_TOOLS } from "../../request/request-limits.js";
import type { FieldNames } from "../field-names.js";
import { jsonObject } from "../field-types.js";

type ChatTools = Pick<MessageInitShape<typeof ChatSchema>, "tools" | "toolChoice" | "allowedTools" | "singleToolCall">;

const MODES = { auto: ToolChoice.AUTO, any: ToolChoice.REQUIRED, tool: ToolChoice.REQUIRED, none: ToolChoice.NONE };

const tool = z.object({
  type: z.string().nullish(),
  name: z.string().nullish(),
  description: z.string().nullish(),
  input_schema: jsonObject.nullish(),
  input_examples: z.custom<unknown[]>(Array.isArray, "must be an array").nullish(),
  strict: z.boolean().nullish(),
  defer_loading: z.boolean().nullish(),
  eager_input_streaming: z.boolean().nullish(),
});
type Tool = z.output<typeof tool>;

export const toolFields = z.object({
  tools: listOf(tool, MAX_TOOLS).nullish(),
  tool_choice: z
    .object({
      type: z.enum(["auto", "any", "tool", "none"]),
      name: z.string().nullish(),
      disable_parallel_tool_use: z.boolean().nullish(),
    })
    .nullish(),
});

export interface ToolSet {
  chat: ChatTools;
  /** The fields of the tools that Anthropic defines, which are left out. */
  ignored: string[];
  fieldNames: FieldNames;
}

/** `usedNames` are those of the tools that the conversation has called or loaded. */
export function toToolSet(
  { tools, tool_choice: choice }: z.output<typeof toolFields>,
  usedNames: ReadonlySet<string>,
  source: JsonSource,
): ToolSet {
  const all = (tools ?? []).map((given, index) => ({ ...given, index }));
  const own = all.filter(isClientTool);
  // A tool in OpenAI's form would otherwise be taken for one of Anthropic's own, and left out.
  const openAi = all.find((given) => given.type === "function" && !isClientTool(given));
  if (openAi)
    throw invalid(`tools[${openAi.index}].input_schema`, "must be an object, beside the tool's name", undefined);
  const forced = choice?.type === "tool" ? choice.name : undefined;
  if (choice?.type === "tool" && !own.some(({ name }) => name && name === forced))
    throw invalid("tool_choice.name", "must name one of the tools that have an input_schema", forced);
  // A deferred tool waits for a search to find it. If the client has no search of its own, that would be for ever.
  const canDefer = own.some((given) => !given.defer_loading) && !all.some(isServerSearch);
  const shown = own.filter(
    ({ name, defer_loading }) => !(canDefer && defer_loading) || usedNames.has(name ?? "") || name === forced,
  );
  const toolChoice = MODES[choice?.type ?? "auto"];
  const chat = {
    tools: shown.map((given) => toChatTool(given, source.at("tools", given.index))),
    toolChoice,
    allowedTools: forced ? [forced] : [],
    singleToolCall: !!forced || !!choice?.disable_parallel_tool_use,
  };
  const names = shown.flatMap(({ index }, at) => [
    [`tools[${at}]`, `tools[${index}]`],
    [`tools[${at}].parameters`, `tools[${index}].input_schema`],
  ]);
  return {
    // Without tools the choice is dropped, unless it demands one: that is passed on for the gateway to refuse.
    chat: shown.length > 0 || toolChoice === ToolChoice.REQUIRED ? chat : {},
    ignored: all.filter((given) => !isClientTool(given)).map(({ index }) => `tools[${index}]`),
    fieldNames: Object.fromEntries(names),
  };
}

/** Any other has a versioned type, such as `web_search_20250305`, and a schema that only Anthropic's models know. */
function isClientTool({ type, input_schema }: Tool): boolean {
  return !type || type === "custom" || input_schema != null;
}

function isServerSearch({ type }: Tool): boolean {
  return type?.startsWith("tool_search_tool") === true;
}

function toChatTool({ name, description, input_schema, input_examples, strict }: Tool, source: JsonSource) {
  const examples = input_examples?.length ? `Example inputs: ${source.at("input_examples").text}` : "";
  return {
    name: name ?? "",
    description: [description, examples].filter(Boolean).join("\n"),
    parameters: input_schema ? source.at("input_schema").text : "",
    strict: strict ?? false,
  };
}
