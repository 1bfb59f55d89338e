import { readFileSync } from "node:fs";
import { beforeAll, describe, expect, test } from "vitest";
import { Code } from "../../src/common/stator-error.js";
import type { ChatMessage } from "../../src/prompt/chat-template.js";
import { TextModel } from "../../src/prompt/text-model.js";
import {
  filesOf,
  fixturePath,
  TOKENIZERS,
  type TokenizerName,
  tokenizerJson,
  withFiles,
  withTokenizerFields,
} from "../support/tokenizers.js";

interface Expected {
  vocabSize: number;
  eosTokenId: number;
  texts: { text: string; ids: number[]; decoded: string }[];
  chats: { messages: ChatMessage[]; variables: Record<string, unknown>; ids: number[] }[];
}

const transformers: Record<TokenizerName, Expected> = JSON.parse(readFileSync(fixturePath("expected.json"), "utf8"));
const files = await filesOf("sentence-piece");
const BOS = 1;
const HELLO = [{ role: "user", content: "Hello" }];

describe.each(TOKENIZERS)("%s agrees with transformers", (name) => {
  const expected = transformers[name];
  let model: TextModel;
  beforeAll(async () => {
    model = TextModel.load(await filesOf(name));
  });

  test("on the vocabulary size and the end token", () => {
    expect(model).toMatchObject({
      vocabSize: expected.vocabSize,
      eosTokenId: expected.eosTokenId,
      hasChatTemplate: true,
    });
  });

  test.each(expected.texts)("on text %#", async ({ text, ids, decoded }) => {
    expect(await model.encodeText(text)).toEqual(ids);
    const detokenizer = model.createDetokenizer([]);
    expect(ids.map((id) => detokenizer.push(id)).join("")).toBe(decoded);
  });

  test.each(expected.chats)("on chat %#", async ({ messages, variables, ids }) => {
    expect(await model.encodeChat(messages, variables)).toEqual(ids);
  });
});

describe("encoding", () => {
  const model = TextModel.load(files);

  test("gives one BOS, whether the tokenizer adds it or the template writes it", async () => {
    for (const ids of [await model.encodeText("Hello"), await model.encodeChat(HELLO)]) {
      expect(ids.lastIndexOf(BOS)).toBe(0);
    }
  });

  test("can leave out the BOS", async () => {
    expect([BOS, ...(await model.encodeText("Hello", { addSpecialTokens: false }))]).toEqual(
      await model.encodeText("Hello"),
    );
  });

  test("reads a lone surrogate as U+FFFD", async () => {
    expect(await model.encodeText("a\ud83d b\ude00")).toEqual(await model.encodeText("a\ufffd b\ufffd"));
    expect(await model.encodeChat([{ role: "user", content: "\ud83d" }])).toEqual(
      await model.encodeChat([{ role: "user", content: "\ufffd" }]),
    );
  });

  test("reports a template's raise_exception as bad messages", async () => {
    await expect(model.encodeChat([{ role: "narrator", content: "Hello" }])).rejects.toMatchObject({
      name: "StatorError",
      code: Code.InvalidArgument,
      field: "messages",
      message: expect.stringContaining("Unknown role: narrator"),
    });
  });

  test("does not let variables replace the messages", async () => {
    expect(await model.encodeChat(HELLO, { messages: [] })).toEqual(await model.encodeChat(HELLO));
  });

  test("serves completions although the template cannot be parsed", async () => {
    const broken = TextModel.load(withFiles(files, { "chat_template.jinja": "{% for %}" }));
    expect(await broken.encodeText("Hello")).toEqual(await model.encodeText("Hello"));
    await expect(broken.encodeChat(HELLO)).rejects.toMatchObject({
      code: Code.FailedPrecondition,
      message: expect.stringContaining("chat template cannot be parsed"),
    });
  });

  test("needs only tokenizer.json, and then refuses chats", async () => {
    const base = TextModel.load(withFiles(files, { "tokenizer_config.json": undefined }));
    expect(base).toMatchObject({ hasChatTemplate: false, eosTokenId: undefined });
    expect(await base.encodeText("Hello")).toEqual(await model.encodeText("Hello"));
    await expect(base.encodeChat(HELLO)).rejects.toMatchObject({ code: Code.InvalidArgument, field: "messages" });
  });
});

describe("loading", () => {
  function withTokenAt(id: number) {
    const { model } = JSON.parse(tokenizerJson(files));
    return withTokenizerFields(files, { model: { ...model, vocab: { ...model.vocab, far: id } } });
  }

  test("sizes the vocabulary by its highest id, and gives no text for a gap", () => {
    const model = TextModel.load(withTokenAt(1000));
    const detokenizer = model.createDetokenizer([]);
    expect([model.vocabSize, detokenizer.push(999), detokenizer.push(1000)]).toEqual([1001, "", "far"]);
  });

  test.each([
    ["has no tokenizer.json", withFiles(files, { "tokenizer.json": undefined })],
    ["tokenizer.json is malformed", withFiles(files, { "tokenizer.json": '{"model":' })],
    ["tokenizer.json is malformed", withTokenizerFields(files, { model: { type: "Unheard" } })],
    ["token ids must be below", withTokenAt(4_000_000_000)],
    ["tokenizer_config.json is malformed: eos_token", withFiles(files, { "tokenizer_config.json": { eos_token: 2 } })],
  ])("refuses bad files (%#): %s", (message, broken) => {
    expect(() => TextModel.load(broken)).toThrow(
      expect.objectContaining({ code: Code.FailedPrecondition, message: expect.stringContaining(message) }),
    );
  });
});
