import fc from "fast-check";
import { Tokenizer } from "tokenizers";
import { expect, test } from "vitest";
import { Code } from "../../src/common/stator-error.js";
import { TextModel } from "../../src/prompt/text-model.js";
import { filesOf, tokenizerJson, withTokenizerFields } from "../support/tokenizers.js";

const files = await filesOf("sentence-piece");

const replace = { type: "Replace", pattern: { String: "▁" }, content: " " };
const byteFallback = { type: "ByteFallback" };
const fuse = { type: "Fuse" };
const strip = { type: "Strip", content: " ", start: 1, stop: 0 };
const metaspace = (scheme: string): object => ({ type: "Metaspace", replacement: "▁", prepend_scheme: scheme });
const sequence = (...decoders: object[]): object => ({ type: "Sequence", decoders });

test.each([
  ["Metaspace", metaspace("always")],
  ["Metaspace that adds no space", metaspace("never")],
  ["Metaspace with byte fallback", sequence(metaspace("first"), byteFallback, fuse)],
  ["Llama 2's steps", sequence(replace, byteFallback, fuse, strip)],
  ["Llama 2's steps without the Strip", sequence(replace, byteFallback, fuse)],
])("decodes as the library does with %s", async (_, decoder) => {
  const changed = withTokenizerFields(files, { decoder });
  const model = TextModel.load(changed);
  const library = Tokenizer.fromString(tokenizerJson(changed));
  const pieces = ["<s>", "▁", "▁▁", "▁Hello", "e", "<0x20>", "<0x41>"];
  const tokenIds = fc.array(fc.constantFrom(...pieces.map((piece) => library.tokenToId(piece)!)));
  await fc.assert(
    fc.asyncProperty(tokenIds, async (ids) => {
      const detokenizer = model.createDetokenizer([]);
      expect(ids.map((id) => detokenizer.push(id)).join("")).toBe(await library.decode(ids, true));
    }),
  );
});

test.each([
  ["WordPiece", { type: "WordPiece", prefix: "##", cleanup: true }],
  ["none", null],
  ["Replace, Strip", sequence(replace, strip)],
  ["ByteLevel, Replace", sequence({ type: "ByteLevel" }, replace)],
  ["Strip of", sequence(replace, fuse, { ...strip, stop: 1 })],
  ["Replace of", sequence({ ...replace, pattern: { Regex: "▁+" } }, fuse)],
])("refuses a decoder by name: %s", (name, decoder) => {
  expect(() => TextModel.load(withTokenizerFields(files, { decoder }))).toThrow(
    expect.objectContaining({ code: Code.Unimplemented, message: expect.stringContaining(`(${name}`) }),
  );
});
