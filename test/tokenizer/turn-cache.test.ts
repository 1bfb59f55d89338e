import fc from "fast-check";
import { Tokenizer } from "tokenizers";
import { expect, test } from "vitest";
import { TextModel } from "../../src/prompt/text-model.js";
import { loadTokenizer } from "../../src/tokenizer/load-tokenizer.js";
import { addedTokenSchema, readTokenizerConfig } from "../../src/tokenizer/tokenizer-config.js";
import { alwaysCut, TurnCache } from "../../src/tokenizer/turn-cache.js";
import {
  filesOf,
  REAL_MODEL,
  splitFields,
  TOKENIZERS,
  tokenizerJson,
  withFiles,
  withTokenizerFields,
} from "../support/tokenizers.js";

const FRAGMENTS = [
  "<",
  "|",
  ">",
  " ",
  "  ",
  "\n",
  "\t",
  "a",
  " the",
  " Word",
  "'s",
  " 's",
  "12",
  " 3",
  ".",
  "é",
  "e\u0301",
  "😀",
  "\u00a0",
  "\ud800",
  "\u3000",
  "\u2003",
  "\u0085",
  "中",
  "\x04",
  "\r",
];

const withoutConfig = async (name) =>
  withFiles(await filesOf(name), { "tokenizer_config.json": undefined, "special_tokens_map.json": undefined });

const splitBy = async (digits: string) => withTokenizerFields(await withoutConfig(REAL_MODEL), splitFields(digits));

test.each([
  ...TOKENIZERS.map((name) => [name, name === REAL_MODEL, () => withoutConfig(name)] as const),
  ["Qwen's split", true, () => splitBy("\\p{N}")],
  ["Llama 3's split", true, () => splitBy("\\p{N}{1,3}")],
])("%s gives the library's tokens for any prompt, whatever came before it", async (_, isWordwise, read) => {
  const files = await read();
  expect(loadTokenizer(files, readTokenizerConfig(files)).plain !== undefined).toBe(isWordwise);
  const model = TextModel.load(files);
  const library = Tokenizer.fromString(tokenizerJson(files));
  library.disableTruncation();
  library.disablePadding();
  const added = JSON.parse(tokenizerJson(files)).added_tokens.map(({ content }) => content);
  const few = fc.string({ unit: fc.constantFrom(...FRAGMENTS, ...added.slice(0, 5)), maxLength: 8 });
  const turn = fc.tuple(fc.constantFrom("", ...added.slice(0, 5)), few, fc.constantFrom(0, 30), few);
  const turns = fc.array(
    turn.map(([marker, head, length, tail]) => marker + head + " some words".repeat(length) + tail),
    { minLength: 1, maxLength: 5 },
  );
  const property = fc.asyncProperty(
    turns,
    fc.array(fc.array(fc.nat(), { maxLength: 6 }), { minLength: 3, maxLength: 4 }),
    async (texts, orders) => {
      for (const order of orders) {
        const prompt = order.map((index) => texts[index % texts.length]).join("");
        const expected = (await library.encode(prompt, null, { addSpecialTokens: false })).getIds();
        expect(await model.encodeChatPrompt(prompt)).toEqual(expected);
      }
    },
  );
  await fc.assert(property, { numRuns: isWordwise ? 200 : 60 });
});

test("only the new turn is tokenized, and not for another salt", async () => {
  const seen: string[] = [];
  const cache = new TurnCache(new Map([["#", 35]]), async (text) => {
    seen.push(text);
    return [...Buffer.from(text)];
  });
  const [first, second, third] = ["a", "b", "c"].map((letter) => `#${letter.repeat(300)}`);
  await cache.encode(first + second, "");
  expect(await cache.encode(first + second + third, "")).toEqual([...Buffer.from(first + second + third)]);
  await cache.encode(first + second, "other");
  expect(seen).toEqual([first + second, third, first + second]);
});

test("a token that its neighbours can change is no place to cut", () => {
  const tokens = [
    { content: "<ok>" },
    { content: "<left>", lstrip: true },
    { content: "<word>", single_word: true },
    { content: "<norm>", normalized: true },
    { content: "<a>" },
    { content: "<a>b" },
    { content: "[in]" },
    { content: "x[i" },
  ].map((token) => addedTokenSchema.parse({ special: true, ...token }));
  expect(alwaysCut(tokens)).toEqual(["<ok>", "x[i"]);
});
