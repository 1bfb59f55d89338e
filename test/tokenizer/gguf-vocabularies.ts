// Holds the tokenizers that are read from GGUF files to llama.cpp's own:
// `npx tsx test/tokenizer/gguf-vocabularies.ts LLAMA_TOKENIZE FILE.gguf…`. Its source has a file for each family in models/.
import { execFileSync } from "node:child_process";
import { basename, resolve } from "node:path";
import { TextModel } from "../../src/prompt/text-model.js";
import { readGgufMetadata } from "../../src/tokenizer/gguf/gguf-metadata.js";
import { textFilesOfGguf } from "../../src/tokenizer/gguf/gguf-text-files.js";

const TEXT = `Hello, World! I'm sure they'VE paid $1,234,567.89 in 2026.\n\n  def f(x):\n\treturn x**2  # naïve
東京タワーは333メートル。 Привет, мир! नमस्ते दुनिया 🦙🚀 camelCaseName snake_case https://example.com/a?b=1   \n`;

const [program, ...files] = process.argv.slice(2);
for (const file of files) {
  const args = ["--model", file, "--ids", "--log-disable", "--no-escape", "--stdin"];
  const expected = JSON.parse(execFileSync(program, args, { input: TEXT, encoding: "utf8" }));
  try {
    const model = TextModel.load(textFilesOfGguf(await readGgufMetadata(resolve(file))));
    const ids = [...(await model.encodeText(TEXT))];
    const detokenizer = model.createDetokenizer([]);
    const agrees = ids.join() === expected.join() && ids.map((id) => detokenizer.push(id)).join("") === TEXT;
    console.log(`${basename(file)}: ${agrees ? "agrees" : `DIFFERS\n  ${ids}\n  ${expected}`}`);
    if (!agrees) process.exitCode = 1;
  } catch (error) {
    console.log(`${basename(file)}: refused: ${error.message}`);
  }
}
