import type { CallFormat } from "../call-format.js";

/** A JSON list of actions, as Command R7B and Command A write. */
export const COHERE: CallFormat = {
  name: "cohere",
  section: { open: "<|START_ACTION|>[\n    ", close: "\n]<|END_ACTION|>" },
  open: "",
  close: "",
  separator: ",\n    ",
  body: {
    kind: "object",
    nameKey: "tool_name",
    argumentsKeys: ["parameters"],
    ignoredKeys: ["tool_call_id"],
    lead: `"tool_call_id": "0", `,
  },
  reasoning: { open: "<|START_THINKING|>", close: "<|END_THINKING|>" },
  text: { open: ["<|START_RESPONSE|>"], close: ["<|END_RESPONSE|>"] },
};
