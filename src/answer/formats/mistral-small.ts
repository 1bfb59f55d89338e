import type { CallFormat } from "../call-format.js";
import { MISTRAL } from "./mistral.js";

/** Mistral's form with an id after the name, as Mistral Small 3.2 writes. */
export const MISTRAL_SMALL: CallFormat = {
  ...MISTRAL,
  name: "mistral-small",
  open: "[TOOL_CALLS]{name}[CALL_ID]{id}[ARGS]",
  variants: [MISTRAL.open, "[TOOL_CALLS]{name}"],
  id: "call00000",
};
