import type { CallFormat } from "../call-format.js";

/** A JSON list after one marker, as Mistral Nemo and Mistral 7B v0.3 write. */
export const MISTRAL_NEMO: CallFormat = {
  name: "mistral-nemo",
  section: { open: "[TOOL_CALLS][", close: "]" },
  open: "",
  close: "",
  separator: ", ",
  body: { kind: "object", nameKey: "name", argumentsKeys: ["arguments"] },
  variants: ["[TOOL_CALLS] ["],
};
