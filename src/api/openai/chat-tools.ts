import type { MessageInitShape } from "@bufbuild/protobuf";
import { z } from "zod";
import type { JsonSource } from "../../common/json.js";
import { isJsonObject } from "../../common/json.js";
import { listOf, parseWith } from "../../common/parse-with.js";
import { invalid } from "../../common/stator-error.js";
import { type ChatSchema, ToolChoice } from "../../gen/stator/v1/generate_pb.js";
import { MAX_TOOLS } from "../../request/request-limits.js";
import { jsonObject } from "../field-types.js";

export type ChatTools = Pick<
  MessageInitShape<typeof ChatSchema>,
  "tools" | "toolChoice" | "allowedTools" | "singleToolCall"
>;

export const TOOL_MODES = { none: ToolChoice.NONE, auto: ToolChoice.AUTO, required: ToolChoice.REQUIRED };

export const functionType = z.literal("function").nullish();

const tool = z.object({
  type: functionType,
  function: z.object({
    name: z.string(),
    description: z.string().nullish(),
    parameters: jsonObject.nullish(),
    strict: z.boolean().nullish(),
  }),
});

const namedTool = z.object({ type: functionType, function: z.object({ name: z.string() }) });
const toolList = z.object({ mode: z.enum(["auto", "required"]), tools: listOf(namedTool, MAX_TOOLS) });
const byMode = z.object({ tool_choice: z.enum(["none", "auto", "required"]) });
const byName = z.object({ tool_choice: namedTool });
const byList = z.object({ tool_choice: z.object({ allowed_tools: toolList }) });

export const toolFields = z.object({
  tools: listOf(tool, MAX_TOOLS).nullish(),
  tool_choice: z.unknown().optional(),
  parallel_tool_calls: z.boolean().nullish(),
});

export function toChatTools(fields: z.output<typeof toolFields>, source: JsonSource): ChatTools {
  const choice = toToolChoice(fields.tool_choice ?? "auto");
  // Without tools the choice is dropped, unless it demands a tool: that one is passed on for the gateway to refuse.
  if (!fields.tools?.length) return choice.toolChoice === ToolChoice.REQUIRED || choice.allowedTools ? choice : {};
  const sources = source.at("tools");
  const tools = fields.tools.map(({ function: { name, description, parameters, strict } }, index) => ({
    name,
    description: description ?? "",
    parameters: parameters ? sources.at(index, "function", "parameters").text : "",
    strict: strict ?? false,
  }));
  return { tools, singleToolCall: fields.parallel_tool_calls === false, ...choice };
}

/** Picks the form by hand, since the error of a zod union would not name the field at fault. */
function toToolChoice(choice: unknown): ChatTools {
  const body = { tool_choice: choice };
  if (!isJsonObject(choice)) return { toolChoice: TOOL_MODES[parseWith(byMode, body, "the body").tool_choice] };
  if (choice.type !== "allowed_tools") {
    const { name } = parseWith(byName, body, "the body").tool_choice.function;
    return { toolChoice: ToolChoice.REQUIRED, allowedTools: [name], singleToolCall: true };
  }
  const { mode, tools } = parseWith(byList, body, "the body").tool_choice.allowed_tools;
  // To the gateway, an empty list allows every tool.
  if (tools.length === 0) throw invalid("tool_choice.allowed_tools.tools", "must have at least 1 item", 0);
  return { toolChoice: TOOL_MODES[mode], allowedTools: tools.map((allowed) => allowed.function.name) };
}
