import type { CallFormat } from "../call-format.js";

/** `<tool_call>{"name": …, "arguments": …}</tool_call>`, as Hermes, Qwen2.5 and Qwen3 write. */
export const HERMES: CallFormat = {
  name: "hermes",
  title: "Hermes",
  tags: { open: "<tool_call>", close: "</tool_call>", padding: "\n" },
  body: { nameKey: "name", argumentsKeys: ["arguments", "parameters"] },
};
