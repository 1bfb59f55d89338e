import type { CallFormat } from "../call-format.js";

/** `<tool_call>{"name": …, "arguments": …}</tool_call>`, as Hermes, Qwen2.5 and Qwen3 write. SmolLM2 writes a list. */
export const HERMES: CallFormat = {
  name: "hermes",
  open: "<tool_call>\n",
  close: "\n</tool_call>",
  separator: "\n",
  body: { kind: "object", nameKey: "name", argumentsKeys: ["arguments", "parameters"] },
  variants: ["<tool_call> ["],
  hint: "<tool_call>",
};
