import { isUtf8 } from "node:buffer";
import fc from "fast-check";
import { expect, test } from "vitest";
import { DroppedTokens } from "../../../../src/engine/outside/llamacpp/dropped-tokens.js";
import { openCheckpoint } from "../../../../src/model/checkpoint.js";
import { readModelText } from "../../../../src/worker/model-text.js";
import { MODEL } from "../../../support/stator-process.js";

const { text } = await readModelText((await openCheckpoint(MODEL, { weights: false })).directory);
const dropped = new DroppedTokens(text);
const bytesOf = (tokens) => Buffer.concat(tokens.map((token) => text.tokenBytes(token)));

test("gives the tokenizer's own ids for emoji, CJK and the spaces before them", async () => {
  const range = (min, max) => fc.integer({ min, max }).map((point) => String.fromCodePoint(point));
  const unit = fc.oneof(
    range(0x1f300, 0x1faff),
    range(0x3040, 0x9fff),
    range(0xac00, 0xd7a3),
    fc.constantFrom(" ", "é"),
  );
  let recovered = 0;
  await fc.assert(
    fc.asyncProperty(fc.string({ unit, minLength: 1 }), async (sample) => {
      let chunk = [];
      for (const token of await text.encodeText(sample)) {
        chunk.push(token);
        if (!isUtf8(bytesOf(chunk))) continue;
        expect(dropped.recover(bytesOf(chunk).toString(), chunk.length - 1, token)).toEqual(chunk.slice(0, -1));
        recovered += chunk.length - 1;
        chunk = [];
      }
    }),
    { numRuns: 300 },
  );
  expect(recovered).toBeGreaterThan(1000);
});

test("finds nothing where the text, the count and the last id do not agree", async () => {
  const llama = await text.encodeText("🦙");
  expect(llama).toHaveLength(3);
  expect(dropped.recover("🦙", 4, llama[2])).toBeUndefined();
  expect(dropped.recover("🦙", 2, llama[1])).toBeUndefined();
  expect(dropped.recover("\uFFFD", 2, llama[2])).toBeUndefined();
});
