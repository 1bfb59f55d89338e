import { Tokenizer } from "tokenizers";
import { expect, test } from "vitest";
import { openCheckpoint } from "../../src/model/checkpoint.js";
import { TextModel } from "../../src/prompt/text-model.js";
import { TooManyTokens } from "../../src/tokenizer/bounded-encoder.js";
import { decodeTextFile, readTextFiles } from "../../src/tokenizer/text-files.js";
import { MODEL } from "../support/stator-process.js";

const files = await readTextFiles((await openCheckpoint(MODEL, { weights: false })).directory);
const model = TextModel.load(files);
const PIECES = ["word", " ", "  ", "\n", "it's", "2026", "東京", "🙂", "<|im_end|>", "e\u0301", ". ", "\t", " the"];
const text = Array.from({ length: 110_000 }, (_, at) => PIECES[((at * at) % 10_007) % PIECES.length]).join("");

test("a long text has the tokens that the library gives for it whole", async () => {
  expect(text.length).toBeGreaterThan(256 * 1024);
  const expected = (await Tokenizer.fromString(decodeTextFile(files, "tokenizer.json")).encode(text)).getIds().join();
  expect((await model.encodeText(text)).join() === expected).toBe(true);
  expect((await model.encodeChatPrompt(text)).join() === expected).toBe(true);
});

test("one with too many tokens is not finished", () =>
  expect(model.encodeText(text, { mostTokens: 1000 })).rejects.toThrow(TooManyTokens));
