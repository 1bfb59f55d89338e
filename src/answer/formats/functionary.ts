import type { CallFormat } from "../call-format.js";

/** `<function=NAME>{…}</function>`, as Functionary 3.1 writes. */
export const FUNCTIONARY: CallFormat = {
  name: "functionary",
  open: "<function={name}>",
  close: "</function>",
  separator: "",
  body: { kind: "json" },
};
