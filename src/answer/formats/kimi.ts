import type { CallFormat } from "../call-format.js";

/** The name inside a numbered id, and then JSON, as Kimi K2 writes. */
export const KIMI: CallFormat = {
  name: "kimi",
  section: { open: "<|tool_calls_section_begin|>", close: "<|tool_calls_section_end|>" },
  open: "<|tool_call_begin|>functions.{name}:{id}<|tool_call_argument_begin|>",
  close: "<|tool_call_end|>",
  separator: "",
  body: { kind: "json" },
  hint: "<|im_system|>tool_declare",
  variants: ["<|tool_calls_section_begin|> <|tool_call_begin|> functions.{name}:{id} <|tool_call_argument_begin|>"],
};
