import type { CallFormat } from "../call-format.js";

/** The name and the JSON between special tokens, as DeepSeek V3.1 writes. */
export const DEEPSEEK_V3_1: CallFormat = {
  name: "deepseek-v3.1",
  section: { open: "<｜tool▁calls▁begin｜>", close: "<｜tool▁calls▁end｜>" },
  open: "<｜tool▁call▁begin｜>{name}<｜tool▁sep｜>",
  close: "<｜tool▁call▁end｜>",
  separator: "",
  body: { kind: "json" },
};
