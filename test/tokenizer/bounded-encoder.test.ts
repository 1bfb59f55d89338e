import { Tokenizer } from "tokenizers";
import { expect, test } from "vitest";
import { encodeBounded, NO_LIMITS, TooManyTokens } from "../../src/tokenizer/bounded-encoder.js";
import { filesOf, tokenizerJson } from "../support/tokenizers.js";

const library = Tokenizer.fromString(tokenizerJson(await filesOf("byte-level")));

/** The library, with a count of the characters that it is given. */
function counted(onCall = () => {}) {
  const tokenizer = {
    characters: 0,
    encode(text, ...rest) {
      tokenizer.characters += text.length;
      onCall();
      return library.encode(text, ...rest);
    },
  };
  return tokenizer;
}

test("a long text that just fits has the library's tokens", async () => {
  const text = "漢字かな交じり文 and words. ".repeat(8000);
  const expected = (await library.encode(text)).getIds();
  expect(await encodeBounded(library, text, true, { ...NO_LIMITS, mostTokens: expected.length })).toEqual(expected);
});

test("one that cannot fit is given up after its first slice", async () => {
  const tokenizer = counted();
  const encoding = encodeBounded(tokenizer, "qz".repeat(2_000_000), true, { ...NO_LIMITS, mostTokens: 1000 });
  await expect(encoding).rejects.toThrow(TooManyTokens);
  expect(tokenizer.characters).toBe(32 * 1024);
});

test.each([
  ["that wait", 128, 20_000, 20_000],
  ["that are being counted", 2, 1_000_000, 32 * 1024],
])("texts %s are dropped when their request ends", async (_, count, length, characters) => {
  const request = new AbortController();
  const tokenizer = counted(() => request.abort(new Error("it ended")));
  const limits = { signal: request.signal, mostTokens: 900_000 };
  const texts = Array.from({ length: count }, () => encodeBounded(tokenizer, "a".repeat(length), true, limits));
  expect((await Promise.allSettled(texts)).at(-1).reason.message).toBe("it ended");
  expect(tokenizer.characters).toBe(characters);
});
