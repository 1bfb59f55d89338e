import type { StreamEncoder, WholeEncoder } from "../dialect.js";
import type { ChoiceOutput } from "../run-choices.js";

/** Changes an output before a client sees it. */
export type OutputEdit = (output: ChoiceOutput) => ChoiceOutput;
type Encoder = StreamEncoder | WholeEncoder;

export function withEdit(encoder: Encoder, edit: OutputEdit): Encoder {
  return "add" in encoder
    ? { ...encoder, add: (output) => encoder.add(edit(output)) }
    : { ...encoder, encode: (output) => encoder.encode(edit(output)) };
}

export const hideReasoning: OutputEdit = (output) => ({ ...output, reasoning: "" });

export const keepStopString: OutputEdit = (output) => {
  const { text = "", finish } = output;
  return finish?.stopString ? { ...output, text: text + finish.stopString } : output;
};

/** For answers that are each one JSON string. Holds an answer back until it ends, and then gives the string's value. */
export function unquoteAnswers(): OutputEdit {
  const held: string[] = [];
  return (output) => {
    const { choice = 0, text = "", finish } = output;
    held[choice] = (held[choice] ?? "") + text;
    return { ...output, text: finish ? unquote(held[choice]) : "" };
  };
}

const STRING_START = /^\s*"((?:[^"\\]+|\\["\\/bfnrt]|\\u[\da-fA-F]{4})*)/;

/** The string may be cut short, even inside an escape. Text that is no string, such as that beside a call, is kept. */
function unquote(json: string): string {
  const inner = STRING_START.exec(json)?.[1];
  return inner?.replace(/\\(u.{4}|.)/g, (sequence) => JSON.parse(`"${sequence}"`)) ?? json;
}
