import type { CallFormat } from "../call-format.js";

/** A tag for each key and each value, a line to each, as GLM-4.5 and 4.6 write. */
export const GLM_4_5: CallFormat = {
  name: "glm-4.5",
  open: "<tool_call>{name}\n",
  close: "</tool_call>",
  separator: "\n",
  body: { kind: "tags", open: "<arg_key>{key}</arg_key>\n<arg_value>", close: "</arg_value>\n" },
};
