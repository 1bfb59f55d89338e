import type { CallFormat } from "../call-format.js";

/** A tag for each argument, as Qwen3-Coder, Qwen3.5 and Nemotron 3 write. They sometimes forget the outermost. */
export const QWEN_XML: CallFormat = {
  name: "qwen-xml",
  open: "<tool_call>\n<function={name}>\n",
  close: "</function>\n</tool_call>",
  separator: "\n",
  body: { kind: "tags", open: "<parameter={key}>\n", close: "\n</parameter>\n" },
  variants: ["<function={name}>"],
};
