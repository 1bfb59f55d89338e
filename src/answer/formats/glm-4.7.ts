import type { CallFormat } from "../call-format.js";

/** GLM-4.5's tags with no line breaks, as GLM-4.7 writes. */
export const GLM_4_7: CallFormat = {
  name: "glm-4.7",
  open: "<tool_call>{name}",
  close: "</tool_call>",
  separator: "",
  body: { kind: "tags", open: "<arg_key>{key}</arg_key><arg_value>", close: "</arg_value>" },
};
