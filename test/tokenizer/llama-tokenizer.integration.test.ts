import { copyFile, mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { TextModel } from "../../src/prompt/text-model.js";
import { readTextFiles } from "../../src/tokenizer/text-files.js";
import { askPython, lacksPython } from "../support/python.js";
import { fixturePath } from "../support/tokenizers.js";

const TEXTS = ["Hello there", " Hello", "<s>user: Hi</s>\nassistant: é", "a</s> b</s>c", "<s>the cat</s>".repeat(60)];
const SETTINGS = [{ legacy: false }, { legacy: true }, {}, { legacy: false, add_prefix_space: false }];
const CASES = [undefined, "llama", "mistral", "phi3"].flatMap((type) =>
  SETTINGS.map((settings) => ({ type, settings })),
);

test.skipIf(lacksPython("transformers"))(
  "a LlamaTokenizer puts spaces where that of transformers does",
  async () => {
    const root = await mkdtemp(join(tmpdir(), "stator-llama-"));
    onTestFinished(() => rm(root, { recursive: true }));
    const folders = CASES.map((_, index) => join(root, String(index)));
    for (const [index, { type, settings }] of CASES.entries()) {
      const write = (name, value) => writeFile(join(folders[index], name), JSON.stringify(value));
      await mkdir(folders[index]);
      await copyFile(fixturePath("sentence-piece/tokenizer.json"), join(folders[index], "tokenizer.json"));
      await write("tokenizer_config.json", { tokenizer_class: "LlamaTokenizerFast", ...settings });
      if (type) await write("config.json", { model_type: type });
    }
    const expected = askPython(new URL("encode_texts.py", import.meta.url), { folders, texts: TEXTS });
    expect(expected[0]).not.toEqual(expected[1]);
    for (const [index, folder] of folders.entries()) {
      const model = TextModel.load(await readTextFiles(folder));
      const ids = await Promise.all(TEXTS.map((text) => model.encodeChatPrompt(text)));
      expect.soft(ids, JSON.stringify(CASES[index])).toEqual(expected[index]);
    }
  },
  120_000,
);
