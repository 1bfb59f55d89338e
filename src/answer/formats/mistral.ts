import type { CallFormat } from "../call-format.js";

/** `[TOOL_CALLS]NAME[ARGS]{…}`, as Ministral 3, Devstral and Magistral write. */
export const MISTRAL: CallFormat = {
  name: "mistral",
  open: "[TOOL_CALLS]{name}[ARGS]",
  close: "",
  separator: "",
  body: { kind: "json" },
  variants: ["[TOOL_CALLS]{name}[CALL_ID]{id}[ARGS]", "[TOOL_CALLS]{name}"],
  reasoning: { open: "[THINK]", close: "[/THINK]" },
};
