import type { CallFormat } from "../call-format.js";
import { PYTHONIC } from "./pythonic.js";

/** A list of Python's calls between markers, as LFM2 writes. */
export const LFM2: CallFormat = {
  ...PYTHONIC,
  name: "lfm2",
  section: { open: "<|tool_call_start|>[", close: "]<|tool_call_end|>" },
  hint: "List of tools: ",
};
