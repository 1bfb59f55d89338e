import type { CallFormat } from "../call-format.js";

/** `{"name": …, "parameters": …}`, as Llama 3.1 and 3.2 write. */
export const LLAMA3: CallFormat = {
  name: "llama3",
  open: "",
  close: "",
  separator: "\n",
  body: { kind: "object", nameKey: "name", argumentsKeys: ["parameters", "arguments"] },
  variants: ["<|python_tag|>"],
};
