import type { CallFormat } from "../call-format.js";

/** JSON in a code block, as DeepSeek R1 and V3 write. */
export const DEEPSEEK_R1: CallFormat = {
  name: "deepseek-r1",
  section: { open: "<｜tool▁calls▁begin｜>", close: "<｜tool▁calls▁end｜>" },
  open: "<｜tool▁call▁begin｜>function<｜tool▁sep｜>{name}\n```json\n",
  close: "\n```<｜tool▁call▁end｜>",
  separator: "\n",
  body: { kind: "json" },
};
