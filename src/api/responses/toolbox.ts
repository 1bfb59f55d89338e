import type { MessageInitShape } from "@bufbuild/protobuf";
import { invalid } from "../../common/stator-error.js";
import type { ToolSchema } from "../../gen/stator/v1/generate_pb.js";
import { checkCount, MAX_TOOLS } from "../../request/request-limits.js";
import type { FieldNames } from "../field-names.js";
import type { ClientTool } from "./tool-definitions.js";

export interface ToolName {
  name: string;
  namespace?: string | null | undefined;
}

/** The namespace of a tool that has none. */
const DEFAULT_NAMESPACE = "functions";
/** A name may have 128 characters, and a clash adds a few. */
const MAX_JOINED_LENGTH = 120;

/** A request's tools. A model knows each by one name, where the client has a namespace and a name. */
export class Toolbox {
  readonly #byModelName = new Map<string, ClientTool>();
  readonly #modelNames = new Map<string, string>();

  /** A tool that the conversation added takes the place of an earlier one of its name. */
  constructor(given: readonly ClientTool[], added: readonly ClientTool[]) {
    const tools = new Map<string, ClientTool>();
    for (const tool of given) {
      if (tools.has(keyOf(tool)))
        throw invalid(`${tool.field}.name`, "must differ from those of the other tools", tool.name);
      tools.set(keyOf(tool), tool);
    }
    for (const tool of added) tools.set(keyOf(tool), tool);
    checkCount("tools", tools.size, MAX_TOOLS, "tools, with those in namespaces");

    const plainNames = new Set([...tools.values()].filter(isPlain).map(({ name }) => name));
    const isTaken = (name: string): boolean => plainNames.has(name) || this.#byModelName.has(name);
    for (const [key, tool] of tools) {
      let name = joinedName(tool);
      if (!isPlain(tool)) for (let count = 2, stem = name; isTaken(name); count++) name = `${stem}_${count}`;
      this.#byModelName.set(name, tool);
      this.#modelNames.set(key, name);
    }
  }

  get forModel(): MessageInitShape<typeof ToolSchema>[] {
    return [...this.#byModelName].map(([name, { description, parameters, strict }]) => ({
      name,
      description,
      parameters,
      strict,
    }));
  }

  get fieldNames(): FieldNames {
    return Object.fromEntries([...this.#byModelName.values()].map(({ field }, index) => [`tools[${index}]`, field]));
  }

  find(modelName: string): ClientTool | undefined {
    return this.#byModelName.get(modelName);
  }

  /** An earlier call may be of a tool that is no longer offered. */
  modelNameOf(tool: ToolName): string {
    return this.#modelNames.get(keyOf(tool)) ?? joinedName(tool);
  }

  /** `tool_choice` may name a tool in a namespace by its name alone. */
  matching(tool: ToolName): string[] {
    const exact = this.#modelNames.get(keyOf(tool));
    if (exact !== undefined || tool.namespace) return exact === undefined ? [] : [exact];
    return this.namesWhere(({ name }) => name === tool.name);
  }

  namesWhere(fits: (tool: ClientTool) => boolean): string[] {
    return [...this.#byModelName].filter(([, tool]) => fits(tool)).map(([name]) => name);
  }
}

function isPlain({ namespace }: ToolName): boolean {
  return !namespace || namespace === DEFAULT_NAMESPACE;
}

function keyOf({ namespace, name }: ToolName): string {
  return JSON.stringify([namespace || DEFAULT_NAMESPACE, name]);
}

function joinedName(tool: ToolName): string {
  if (isPlain(tool)) return tool.name;
  const joined = `${tool.namespace}${tool.namespace!.endsWith("__") ? "" : "__"}${tool.name}`;
  return joined.slice(-MAX_JOINED_LENGTH).replace(/[^\w.:-]/g, "_");
}
