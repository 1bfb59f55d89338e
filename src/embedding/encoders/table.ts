import { bert } from "./bert.js";
import { mpnet } from "./mpnet.js";
import type { EncoderFamily } from "./parts.js";
import { roberta } from "./roberta.js";

/** The encoders that Stator runs, by the `model_type` of their `config.json`. */
export const ENCODERS: ReadonlyMap<string, EncoderFamily> = new Map([
  ["bert", bert],
  ["mpnet", mpnet],
  ["roberta", roberta],
  ["xlm-roberta", roberta],
]);
