import { mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterEach, beforeEach, expect, test } from "vitest";
import { Code } from "../../src/common/stator-error.js";
import { digestOf, readTextFiles } from "../../src/tokenizer/text-files.js";

let directory: string;
beforeEach(async () => {
  directory = await mkdtemp(join(tmpdir(), "stator-text-"));
});
afterEach(() => rm(directory, { recursive: true }));

test("reads the text files that exist, and nothing else", async () => {
  for (const name of ["tokenizer.json", "chat_template.jinja", "model.safetensors"]) {
    await writeFile(join(directory, name), `bytes of ${name}`);
  }
  expect([...(await readTextFiles(directory))]).toEqual([
    ["tokenizer.json", Buffer.from("bytes of tokenizer.json")],
    ["chat_template.jinja", Buffer.from("bytes of chat_template.jinja")],
  ]);
});

test("names the folder that has no tokenizer.json", async () => {
  await expect(readTextFiles(directory)).rejects.toMatchObject({
    code: Code.NotFound,
    message: expect.stringContaining(`${directory} has no tokenizer.json`),
  });
});

test("does not take an unreadable file for an absent one", async () => {
  await writeFile(join(directory, "tokenizer.json"), "{}");
  await mkdir(join(directory, "tokenizer_config.json"));
  await expect(readTextFiles(directory)).rejects.toThrow(/Cannot read .*tokenizer_config\.json/);
});

test("the model's config comes along with a LlamaTokenizer, and leaves the digest as it was", async () => {
  await writeFile(join(directory, "tokenizer.json"), "{}");
  await writeFile(join(directory, "tokenizer_config.json"), '{"tokenizer_class": "LlamaTokenizerFast"}');
  const before = digestOf(await readTextFiles(directory));
  await writeFile(join(directory, "config.json"), "{}");
  const files = await readTextFiles(directory);
  expect([files.has("config.json"), digestOf(files)]).toEqual([true, before]);
});
