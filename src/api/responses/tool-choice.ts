import { z } from "zod";
import { listOf } from "../../common/parse-with.js";
import { invalid, unsupported } from "../../common/stator-error.js";
import { ToolChoice } from "../../gen/stator/v1/generate_pb.js";
import { MAX_TOOLS } from "../../request/request-limits.js";
import { type ChatTools, TOOL_MODES } from "../openai/chat-tools.js";
import { hosted, markHosted, toolName } from "./tool-definitions.js";
import type { Toolbox } from "./toolbox.js";

const oneTool = z.object({ type: z.literal(["function", "custom"]), name: toolName, namespace: toolName.nullish() });
const allowedTool = z.discriminatedUnion(
  "type",
  [oneTool, z.object({ type: z.literal("namespace"), name: toolName }), hosted],
  "must be function, custom or namespace",
);
const allowedTools = z.object({
  type: z.literal("allowed_tools"),
  mode: z.enum(["auto", "required"]),
  tools: listOf(z.preprocess(markHosted, allowedTool), MAX_TOOLS),
});

export const toolChoice = z.preprocess(
  (value) => (typeof value === "string" ? { type: value } : markHosted(value)),
  z.discriminatedUnion(
    "type",
    [z.object({ type: z.literal(["none", "auto", "required"]) }), oneTool, allowedTools, hosted],
    "must be one of none, auto, required, function, custom, allowed_tools",
  ),
);

type Choice = z.output<typeof toolChoice>;

export function toChatTools(toolbox: Toolbox, choice: Choice, isParallel: boolean): ChatTools {
  const tools = toolbox.forModel;
  const chosen = chosenBy(choice, toolbox);
  // A call that is required is passed on without tools too, for the gateway to refuse.
  if (tools.length === 0 && chosen.toolChoice !== ToolChoice.REQUIRED) return {};
  return { tools, singleToolCall: !isParallel, ...chosen };
}

/** The choice as a response repeats it. */
export function shownChoice(choice: Choice): unknown {
  if (choice.type !== "allowed_tools") return "name" in choice ? choice : choice.type;
  return { ...choice, tools: choice.tools.filter(({ type }) => type !== "hosted") };
}

function chosenBy(choice: Choice, toolbox: Toolbox): ChatTools {
  const namesOf = (tool: z.output<typeof allowedTool>, field: string): string[] => {
    if (tool.type === "hosted") return [];
    const names =
      tool.type === "namespace"
        ? toolbox.namesWhere(({ namespace }) => namespace === tool.name)
        : toolbox.matching(tool);
    if (names.length === 0) throw invalid(`${field}.name`, "must name one of the tools", tool.name);
    return names;
  };
  switch (choice.type) {
    case "hosted":
      throw unsupported("tool_choice.type", choice.tool);
    case "function":
    case "custom":
      return { toolChoice: ToolChoice.REQUIRED, allowedTools: namesOf(choice, "tool_choice"), singleToolCall: true };
    case "allowed_tools": {
      const names = new Set(choice.tools.flatMap((tool, index) => namesOf(tool, `tool_choice.tools[${index}]`)));
      if (names.size > 0) return { toolChoice: TOOL_MODES[choice.mode], allowedTools: [...names] };
      // To the gateway, an empty list would allow every tool.
      if (choice.mode === "auto") return { toolChoice: ToolChoice.NONE };
      throw invalid("tool_choice.tools", "must have at least 1 function or custom tool", 0);
    }
    default:
      return { toolChoice: TOOL_MODES[choice.type] };
  }
}
