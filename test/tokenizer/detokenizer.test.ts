import fc from "fast-check";
import { Tokenizer } from "tokenizers";
import { beforeAll, describe, expect, test } from "vitest";
import { TextModel } from "../../src/prompt/text-model.js";
import { filesOf, TOKENIZERS, type TokenizerName, tokenizerJson } from "../support/tokenizers.js";

interface Subject {
  model: TextModel;
  library: Tokenizer;
  /** What each token gives. */
  stream(ids: readonly number[], context?: readonly number[]): string[];
  idsOf(...pieces: string[]): number[];
}

async function load(name: TokenizerName): Promise<Subject> {
  const files = await filesOf(name);
  const model = TextModel.load(files);
  const library = Tokenizer.fromString(tokenizerJson(files));
  return {
    model,
    library,
    stream(ids, context = []) {
      const detokenizer = model.createDetokenizer(context);
      return ids.map((id) => detokenizer.push(id));
    },
    idsOf: (...pieces) => pieces.map((piece) => library.tokenToId(piece)!),
  };
}

const anyText = fc.string({
  unit: fc.oneof(
    fc.string({ unit: "binary", maxLength: 2 }),
    fc.string({ unit: "grapheme", maxLength: 2 }),
    fc.constantFrom(" ", "\n", " Hello", " 안녕", "\ufeff", "<s>"),
  ),
});

describe.each(TOKENIZERS)("%s", (name) => {
  let subject: Subject;
  let anyIds: fc.Arbitrary<number[]>;
  beforeAll(async () => {
    subject = await load(name);
    // The first few hundred ids are the single bytes, which is where characters break.
    const anyId = fc.oneof(fc.nat(280), fc.nat(subject.library.getVocabSize(true) - 1));
    anyIds = fc.array(anyId, { maxLength: 40, size: "max" });
  });

  test("the pieces of any text join to the library's decode", async () => {
    await fc.assert(
      fc.asyncProperty(anyText, async (text) => {
        const ids = await subject.model.encodeText(text);
        expect(subject.stream(ids).join("")).toBe(await subject.library.decode(ids, true));
      }),
      { numRuns: 300 },
    );
  });

  test("the pieces of any tokens join to the library's decode", async () => {
    // With byte fallback, one invalid byte makes the library replace the valid ones around it, which no stream could
    // do. Such runs are checked against TextDecoder below.
    const isFallbackFragment = (id: number): boolean => /^<0x[89A-F].>$/.test(subject.library.idToToken(id) ?? "");
    await fc.assert(
      fc.asyncProperty(anyIds, async (tokens) => {
        // The last token settles any unfinished character, which `flush` would drop.
        const ids = [...tokens.filter((id) => !isFallbackFragment(id)), ...subject.idsOf("e")];
        expect(subject.stream(ids).join("")).toBe(await subject.library.decode(ids, true));
      }),
      { numRuns: 500 },
    );
  });

  test("an output continues its context as if the two were one stream", () => {
    fc.assert(
      fc.property(anyIds, anyIds, (context, output) => {
        expect(subject.stream(output, context)).toEqual(subject.stream([...context, ...output]).slice(context.length));
      }),
      { numRuns: 500 },
    );
  });

  test("characters that span tokens give no U+FFFD, wherever the prompt or the output ends", async () => {
    const text = "안녕하세요 👩‍👩‍👧 龘";
    const ids = await subject.model.encodeText(text);
    for (let cut = 0; cut <= ids.length; cut++) {
      const before = subject.stream(ids.slice(0, cut)).join("");
      const after = subject.stream(ids.slice(cut), ids.slice(0, cut)).join("");
      expect(before + after).toBe(text);
    }
  });

  test("special tokens and unknown ids give no text, even inside a character", async () => {
    const { model } = subject;
    const silent = [model.eosTokenId!, model.vocabSize, 2 ** 32 - 1, -1];
    const ids = (await model.encodeText("🦜")).flatMap((id) => [...silent, id]);
    expect(subject.stream(ids).join("")).toBe("🦜");
  });
});

test("added tokens that are not special give their text", async () => {
  const { model, stream } = await load("byte-level");
  const ids = await model.encodeText("<think><생각 끝></think>");
  expect(stream(ids)).toEqual(["", "<think>", "<생각 끝>", "</think>"]);
});

describe("SentencePiece", async () => {
  const { stream, idsOf } = await load("sentence-piece");

  test("drops the space that opens an answer, and keeps the one that continues a prompt", () => {
    const world = idsOf("▁world");
    expect(stream(world)).toEqual(["world"]);
    expect(stream(world, idsOf("<s>"))).toEqual(["world"]);
    expect(stream(world, idsOf("▁Hello", "</s>", "<s>", "</s>", "<s>"))).toEqual([" world"]);
  });

  test("gives a character with its last byte", () => {
    expect(stream(idsOf("<0xE2>", "<0x82>", "<0xAC>", "▁the"))).toEqual(["", "", "€", " the"]);
  });

  test("decodes any run of bytes as TextDecoder does, keeping what is valid", () => {
    const edgeByte = fc.constantFrom(0x80, 0x90, 0xa0, 0xbf, 0xc0, 0xc2, 0xe0, 0xed, 0xef, 0xf0, 0xf4, 0xf5);
    fc.assert(
      fc.property(fc.array(fc.oneof(edgeByte, fc.nat(255))), (run) => {
        const bytes = [0x41, ...run, 0x41];
        const ids = idsOf(...bytes.map((byte) => `<0x${byte.toString(16).toUpperCase().padStart(2, "0")}>`));
        expect(stream(ids).join("")).toBe(new TextDecoder().decode(Uint8Array.from(bytes)));
      }),
      { numRuns: 1000 },
    );
  });
});
