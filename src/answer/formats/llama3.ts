import type { CallFormat } from "../call-format.js";

/** `{"name": …, "parameters": …}`, as Llama 3.1 and 3.2 write. Llama 3.2 may begin with `"type": "function"`. */
export const LLAMA3: CallFormat = {
  name: "llama3",
  title: "Llama 3",
  prefix: "<|python_tag|>",
  separators: ";,",
  body: { nameKey: "name", argumentsKeys: ["parameters", "arguments"], ignoredKeys: ["type"] },
};
