import type { CallFormat } from "../call-format.js";

/** Qwen's tags inside markers of its own, and with no line breaks around a value, as Seed-OSS writes. */
export const SEED: CallFormat = {
  name: "seed",
  open: "<seed:tool_call>\n<function={name}>\n",
  close: "</function>\n</seed:tool_call>",
  separator: "\n",
  body: { kind: "tags", open: "<parameter={key}>", close: "</parameter>\n" },
  reasoning: { open: "<seed:think>", close: "</seed:think>" },
};
