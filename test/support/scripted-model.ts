import { setImmediate as nextTurn } from "node:timers/promises";
import { openCheckpoint } from "../../src/model/checkpoint.js";
import { TextModel } from "../../src/prompt/text-model.js";
import { readTextFiles } from "../../src/tokenizer/text-files.js";
import { MODEL } from "./stator-process.js";

export const tokenizer = TextModel.load(
  await readTextFiles((await openCheckpoint(MODEL, { weights: false })).directory),
);

/** One token for each character, which splits a text at every offset. */
export async function spell(text: string): Promise<number[]> {
  return (await Promise.all([...text].map((character) => tokenizer.encodeText(character)))).flat();
}

/** A worker's handler that says `script`, from wherever the answer has got to. It knows no stop condition. */
export function reciting(script: () => number[], { failAfter = Number.POSITIVE_INFINITY, error = undefined } = {}) {
  return async function* ({ input }) {
    for (const [index, token] of script().slice(input.value.generatedCount).entries()) {
      if (index >= failAfter) throw error;
      yield { tokenIds: [token] };
      await nextTurn();
    }
  };
}
