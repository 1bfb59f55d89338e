import fc from "fast-check";
import { expect, test } from "vitest";
import { PLAIN_CHARACTERS } from "../../../src/tokenizer/bpe/plain-tokenizer.js";
import { loadTokenizer } from "../../../src/tokenizer/load-tokenizer.js";
import { readTokenizerConfig } from "../../../src/tokenizer/tokenizer-config.js";
import { filesOf, REAL_MODEL, splitFields, tokenizerJson, withTokenizerFields } from "../../support/tokenizers.js";

const files = await filesOf(REAL_MODEL);
const { model, added_tokens } = JSON.parse(tokenizerJson(files));
const BYTE_LEVEL = { type: "ByteLevel", add_prefix_space: false, trim_offsets: false, use_regex: true };
const RUNS_OF_DIGITS = { type: "Sequence", pretokenizers: [{ type: "Digits", individual_digits: false }, BYTE_LEVEL] };

/** The real vocabulary joins no digits and few spaces, so a cut in the wrong place would often not show. */
const PAIRS = ["1 2", "12 1", "121 2", "Ġ 1", "1 a", "' S", ". Ċ", "Ċ Ġ", ". a", "a ."].map((pair) => pair.split(" "));
// These show whether a character of two or three bytes was taken for a letter, a digit or neither.
for (const before of "a1.") for (const lead of "ÂÃÄÅÆÇÈÉÎÏÐÑâ") PAIRS.push([before, lead]);
const vocab = { ...model.vocab };
for (const [index, pair] of PAIRS.entries()) vocab[pair.join("")] ??= 50_000 + index;
const merges = [...PAIRS, ...model.merges.map((merge) => (typeof merge === "string" ? merge.split(" ") : merge))];
const eager = { ...model, vocab, merges };

const CHARACTERS = String.fromCharCode(...Array(0x3000).keys()).match(new RegExp(`[${PLAIN_CHARACTERS}]`, "g"))!;

function load(fields: object) {
  const changed = withTokenizerFields(files, fields);
  return loadTokenizer(changed, readTokenizerConfig(changed));
}

test.each([
  ["the real tokenizer", {}],
  ["single digits", { model: eager }],
  ["runs of digits", { model: eager, pre_tokenizer: RUNS_OF_DIGITS }],
  ["GPT-2's split", { model: eager, pre_tokenizer: BYTE_LEVEL }],
  ["Qwen's split", { model: eager, ...splitFields("\\p{N}") }],
  [
    "Llama 3's split, whose vocabulary wins over its merges",
    { model: { ...eager, merges: merges.slice(0, 500), ignore_merges: true }, ...splitFields("\\p{N}{1,3}") },
  ],
])("with %s, plain text has the library's tokens", async (_, fields) => {
  const { encoder, plain } = load(fields);
  const check = async (text: string) => {
    const tokens = [];
    expect([plain!.endOfPlain(text, 0), plain!.encode(text, tokens)]).toEqual([text.length, true]);
    expect(tokens).toEqual((await encoder.encode(text, null, { addSpecialTokens: false })).getIds());
  };
  await check(CHARACTERS.map((one) => `a${one}a 1${one}1 .${one}. '${one}a  ${one}`).join(""));
  const unit = fc.oneof(
    fc.string({ maxLength: 2 }),
    fc.constantFrom(...CHARACTERS),
    fc.constantFrom(..." \n\t\r.a1", "12", "'s", "'S", "'ll", "==", "<|im_end|>", "__proto__"),
    fc.constantFrom(" the", "tion", " Hello", "aaa", "ing", "  ", " é"),
  );
  await fc.assert(fc.asyncProperty(fc.string({ unit, maxLength: 40, size: "max" }), check), { numRuns: 500 });
});

test.each([
  ["all of its merges", {}],
  ["merges that lead to few of them", { merges: model.merges.slice(0, 2000) }],
  ["a vocabulary that wins over its merges", { merges: model.merges.slice(0, 2000), ignore_merges: true }],
])("with %s, each word of the vocabulary has the library's tokens", async (_, changes) => {
  const { encoder, plain } = load({ model: { ...model, ...changes } });
  const words = Object.keys(model.vocab).filter((entry) => /^Ġ?[a-zA-Z]+$/.test(entry));
  const text = words.join("\n").replaceAll("Ġ", " ");
  const tokens = [];
  expect(plain!.encode(text, tokens)).toBe(true);
  expect(tokens.join()).toBe((await encoder.encode(text, null, { addSpecialTokens: false })).getIds().join());
});

test("it leaves to the library what it cannot be sure of", () => {
  const think = { ...added_tokens[0], id: 49_152, content: "<think>", special: false };
  const { plain } = load({ added_tokens: [...added_tokens, think] });
  for (const obstacle of ["中", "\x1c", "\u0301", "<think>"]) expect(plain!.endOfPlain(`ab${obstacle}c`, 0)).toBe(2);
  for (const long of ["=".repeat(257), "é".repeat(129)]) expect(plain!.encode(long, [])).toBe(false);
});

test("it is not used where normalising respells an added token as plain text", () => {
  const decomposed = { ...added_tokens[0], id: 49_152, content: "cafe\u0301", special: false, normalized: true };
  expect(load({ normalizer: { type: "NFC" }, added_tokens: [...added_tokens, decomposed] }).plain).toBeUndefined();
});

test("a version line among the merges joins nothing", () => {
  const small = { ...model, vocab: { "!": 0, a: 1, aa: 2 }, merges: ["#version: 0.2", "a a"] };
  const tokens = [];
  load({ model: small, added_tokens: [] }).plain!.encode("aa!!", tokens);
  expect(tokens).toEqual([2, 0, 0]);
});
