import { z } from "zod";
import { isJsonObject, type JsonSource } from "../../common/json.js";
import { listOf } from "../../common/parse-with.js";
import { MAX_TOOLS } from "../../request/request-limits.js";
import { jsonObject } from "../field-types.js";

/** Tools that OpenAI runs itself, or whose schemas only its models know. A name may go on with a version. */
const HOSTED = [
  "web_search",
  "file_search",
  "tool_search",
  "computer",
  "code_interpreter",
  "image_generation",
  "mcp",
  "local_shell",
  "shell",
  "apply_patch",
  "programmatic_tool_calling",
  "program",
];

/** Gives a hosted tool, or an item that one made, the type `hosted`. `tool` is then one of the names above. */
export function markHosted(value: unknown): unknown {
  const type = isJsonObject(value) ? value.type : undefined;
  const tool = typeof type === "string" && HOSTED.find((name) => type === name || type.startsWith(`${name}_`));
  return tool ? { type: "hosted", tool } : value;
}

export const hosted = z.object({ type: z.literal("hosted"), tool: z.enum(HOSTED) });

/** Of a tool or a namespace. */
export const toolName = z.string().min(1).max(128);
const named = { name: toolName, description: z.string().nullish() };

const functionTool = z.object({
  type: z.literal("function"),
  ...named,
  parameters: jsonObject.nullable().default(null),
  strict: z.boolean().nullable().default(null),
});

const customFormat = z.discriminatedUnion(
  "type",
  [
    z.object({ type: z.literal("text") }),
    z.object({ type: z.literal("grammar"), syntax: z.enum(["lark", "regex"]), definition: z.string() }),
  ],
  "must be text or grammar",
);

const description = z
  .string()
  .nullish()
  .transform((text) => text ?? "");

const customTool = z.object({
  type: z.literal("custom"),
  ...named,
  description,
  format: customFormat.nullish().transform((format) => format ?? { type: "text" as const }),
});

const member = z.discriminatedUnion("type", [functionTool, customTool], "must be function or custom");
const namespace = z.object({ type: z.literal("namespace"), ...named, description, tools: listOf(member, MAX_TOOLS) });

export const toolList = listOf(
  z.preprocess(
    markHosted,
    z.discriminatedUnion(
      "type",
      [functionTool, customTool, namespace, hosted],
      "must be function, custom or namespace",
    ),
  ),
  MAX_TOOLS,
);

export type ToolList = z.output<typeof toolList>;

/** A tool that the client runs, in the form in which the model sees it. */
export interface ClientTool {
  name: string;
  namespace: string | undefined;
  /** Its input is free text, which the model writes as the argument `input`. */
  isCustom: boolean;
  description: string;
  parameters: string;
  strict: boolean;
  /** Where the request has it. */
  field: string;
}

const TEXT_PARAMETERS = '{"type":"object","properties":{"input":{"type":"string"}},"required":["input"]}';

/** `source` and `field` are those of the list. Schemas are passed on as they were written. */
export function clientToolsIn(tools: ToolList, source: JsonSource, field: string): ClientTool[] {
  return tools.flatMap((tool, index) => {
    if (tool.type === "hosted") return [];
    if (tool.type !== "namespace") return [toClientTool(tool, source.at(index), `${field}[${index}]`)];
    return tool.tools.map((given, at) => {
      const own = toClientTool(given, source.at(index, "tools", at), `${field}[${index}].tools[${at}]`);
      // Templates know no namespaces, so the first tool of each says what the group is for.
      const description = [at === 0 && tool.description, own.description].filter(Boolean).join("\n\n");
      return { ...own, namespace: tool.name, description };
    });
  });
}

function toClientTool(tool: z.output<typeof member>, source: JsonSource, field: string): ClientTool {
  const common = { name: tool.name, namespace: undefined, field };
  if (tool.type === "function") {
    const parameters = tool.parameters ? source.at("parameters").text : "";
    return { ...common, isCustom: false, description: tool.description ?? "", parameters, strict: !!tool.strict };
  }
  const { format } = tool;
  const grammar =
    format.type === "grammar" && `\`input\` must match this ${format.syntax} grammar:\n${format.definition}`;
  const description = [tool.description, "Give the whole input as the string `input`.", grammar].filter(Boolean);
  return {
    ...common,
    isCustom: true,
    description: description.join("\n\n"),
    parameters: TEXT_PARAMETERS,
    strict: false,
  };
}

export function withoutHosted(tools: ToolList): ToolList {
  return tools.filter(({ type }) => type !== "hosted");
}
