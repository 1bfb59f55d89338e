import { copyFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { type TinyCheckpointOptions, writeTinyCheckpoint } from "./tiny-checkpoint.js";

const TOKENIZER = new URL("../fixtures/text/byte-level/", import.meta.url);
const TEMPLATE =
  "{% for message in messages %}{{ message.role }}: {{ message.content }}<|im_end|>{% endfor %}assistant: ";

/** A whole model that the ONNX engine runs in microseconds. Its answers are noise. */
export async function writeTinyChatModel(
  directory: string,
  contextLength = 2048,
  options: TinyCheckpointOptions = {},
): Promise<string> {
  const config = { vocab_size: 304, max_position_embeddings: contextLength, eos_token_id: 303 };
  await writeTinyCheckpoint(directory, { ...options, config: { ...config, ...options.config } });
  return addTinyTokenizer(directory);
}

/** For a model with 304 tokens, of which the last ends an answer. */
export async function addTinyTokenizer(directory: string): Promise<string> {
  for (const name of ["tokenizer.json", "tokenizer_config.json"])
    await copyFile(new URL(name, TOKENIZER), join(directory, name));
  await writeFile(join(directory, "chat_template.jinja"), TEMPLATE);
  return directory;
}
