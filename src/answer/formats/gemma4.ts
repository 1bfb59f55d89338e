import type { CallFormat } from "../call-format.js";

/** Bare keys, and strings between two of a special token, as Gemma 4 writes. */
export const GEMMA4: CallFormat = {
  name: "gemma4",
  open: "<|tool_call>call:{name}",
  close: "<tool_call|>",
  separator: "",
  body: { kind: "literal", brackets: "{}", assign: ":", separator: ",", rawQuote: `<|"|>` },
  reasoning: { open: "<|channel>thought", close: "<channel|>" },
};
