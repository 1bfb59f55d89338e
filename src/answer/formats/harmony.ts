import type { CallFormat } from "../call-format.js";

/** Messages on channels, as gpt-oss writes. A call's recipient comes before its channel or after it. */
export const HARMONY: CallFormat = {
  name: "harmony",
  open: "<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>",
  close: "<|call|>",
  separator: "<|start|>assistant",
  body: { kind: "json" },
  variants: [
    "<|channel|>{id} to=functions.{name} <|constrain|> {id}<|message|>",
    "<|channel|>{id} to=functions.{name} {id}<|message|>",
    "to=functions.{name} <|channel|>{id} <|constrain|> {id}<|message|>",
    "to=functions.{name} <|channel|>{id} {id}<|message|>",
    "to=functions.{name} <|constrain|> {id}<|message|>",
  ],
  trigger: "to=functions.",
  reasoning: { open: "<|channel|>analysis<|message|>", close: "<|end|><|start|>assistant" },
  text: {
    open: [
      "<|channel|>final<|message|>",
      "<|channel|>commentary<|message|>",
      "<|channel|>final <|constrain|> {id}<|message|>",
    ],
    close: ["<|end|><|start|>assistant", "<|return|>", "<|end|> {end}"],
  },
};
