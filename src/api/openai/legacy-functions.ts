// OpenAI's first form of tools: `functions` in the request, and one `function_call` with no id in the answer.
import { z } from "zod";
import { isJsonObject, JsonSource } from "../../common/json.js";
import { listOf, parseWith } from "../../common/parse-with.js";
import { invalid } from "../../common/stator-error.js";
import { MAX_TOOLS } from "../../request/request-limits.js";
import { jsonObject } from "../field-types.js";
import type { Translation } from "./other-names.js";
import { CHAT, type ResponseShape } from "./response-shapes.js";

const functionList = listOf(jsonObject, MAX_TOOLS);
const callMode = z.enum(["none", "auto"]);

const NAMES = {
  tools: "functions",
  "tools[].function": "functions[]",
  "tools[].name": "functions[].name",
  "tools[].description": "functions[].description",
  "tools[].parameters": "functions[].parameters",
  tool_choice: "function_call",
  "tool_choice.function": "function_call",
  "allowed_tools.*": "function_call",
};

/** Rewrites any `functions` as `tools`, and then gives the JSON that the client would have sent for those. */
export function functionsAsTools({ body, names }: Translation, source: JsonSource): JsonSource | undefined {
  const { function_call: call } = body;
  const functions = body.functions == null ? [] : parseWith(functionList, body.functions, "functions");
  if (functions.length === 0) {
    if (call != null && !callMode.safeParse(call).success) throw invalid("function_call", "needs functions", call);
    return undefined;
  }
  if (Array.isArray(body.tools) && body.tools.length > 0) {
    throw invalid("functions", "must be absent beside tools", functions);
  }
  body.tools = functions.map((definition) => ({ function: definition }));
  body.tool_choice = isJsonObject(call) ? { function: call } : parseWith(callMode, call ?? "auto", "function_call");
  body.parallel_tool_calls = false;
  Object.assign(names, NAMES);
  const sources = source.at("functions");
  return new JsonSource(`{"tools":[${functions.map((_, index) => `{"function":${sources.at(index).text}}`)}]}`);
}

export const FUNCTION_CHAT: ResponseShape = {
  ...CHAT,
  callsReason: '"function_call"',
  whole({ text, reasoning, calls }) {
    const call = calls.get(0);
    const message = {
      role: "assistant",
      content: text === "" && call ? null : text,
      reasoning_content: reasoning || undefined,
      function_call: call && { name: call.name, arguments: call.arguments },
      refusal: null,
    };
    return `"message":${JSON.stringify(message)}`;
  },
  piece(output) {
    const pieces = output.toolCalls?.filter(({ index }) => !index) ?? [];
    if (pieces.length === 0) return CHAT.piece({ ...output, toolCalls: [] });
    const delta = {
      reasoning_content: output.reasoning || undefined,
      content: output.text || undefined,
      function_call: { name: pieces[0]!.name || undefined, arguments: pieces.map((each) => each.arguments).join("") },
    };
    return `"delta":${JSON.stringify(delta)}`;
  },
};
