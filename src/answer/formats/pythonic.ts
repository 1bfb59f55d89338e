import type { CallFormat } from "../call-format.js";

/** `[weather(city="Oslo")]` with no markers, as Llama 4 writes. */
export const PYTHONIC: CallFormat = {
  name: "pythonic",
  section: { open: "[", close: "]" },
  open: "{name}",
  close: "",
  separator: ", ",
  body: { kind: "literal", brackets: "()", assign: "=", separator: ", " },
};
