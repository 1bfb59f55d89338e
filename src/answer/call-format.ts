import { ToolFormat } from "../gen/stator/v1/model_card_pb.js";
import type { CallSyntax } from "./call-parser.js";
import { CALL_CLOSE, CALL_OPEN, MarkerSearch, PYTHON_TAG, SPACE } from "./markers.js";

/** A way of writing tool calls. */
export interface CallFormat {
  /** Whether each call stands between markers. */
  isTagged: boolean;
  argumentsKey: string;
  syntax: CallSyntax;
  /** What comes before a call's arguments. */
  begin(name: string): string;
  /** What comes after them. */
  end: string;
}

export const HERMES: CallFormat = {
  isTagged: true,
  argumentsKey: "arguments",
  syntax: { openers: [CALL_OPEN], search: new MarkerSearch([CALL_OPEN]), closer: CALL_CLOSE, separators: SPACE },
  begin: (name) => `${CALL_OPEN}\n{"name": ${JSON.stringify(name)}, "arguments": `,
  end: `}\n${CALL_CLOSE}`,
};

export const LLAMA3: CallFormat = {
  isTagged: false,
  argumentsKey: "parameters",
  // After text, a brace counts only in the first column, so that an object inside other JSON is not taken for a call.
  syntax: { openers: [PYTHON_TAG, "{"], search: new MarkerSearch([PYTHON_TAG, "\n{"]), separators: `${SPACE};,` },
  begin: (name) => `{"name": ${JSON.stringify(name)}, "parameters": `,
  end: "}",
};

/** For an answer that a constraint holds to one JSON value, whatever the model's own format. */
export const ONE_VALUE: CallSyntax = { openers: ["{"], separators: SPACE };

export function formatNamed(format: ToolFormat): CallFormat | undefined {
  if (format === ToolFormat.HERMES) return HERMES;
  return format === ToolFormat.LLAMA3 ? LLAMA3 : undefined;
}
