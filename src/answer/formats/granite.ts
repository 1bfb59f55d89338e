import type { CallFormat } from "../call-format.js";

/** A JSON list after one marker, as Granite 3 writes. */
export const GRANITE: CallFormat = {
  name: "granite",
  section: { open: "<|tool_call|>[", close: "]" },
  open: "",
  close: "",
  separator: ", ",
  body: { kind: "object", nameKey: "name", argumentsKeys: ["arguments"] },
  variants: ["<|tool_call|>", "<tool_call> ["],
  hint: "<|tool_call|>",
  text: { open: ["<response>"], close: ["</response> {end}"], isOptional: true },
};
