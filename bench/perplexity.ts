import { readFile } from "node:fs/promises";
import { availableParallelism } from "node:os";
import { basename, join } from "node:path";
import { Command, Option } from "commander";
import { Tokenizer } from "tokenizers";
import {
  type ConvertedModel,
  convertCheckpoint,
  PRECISIONS,
  type Precision,
} from "../src/engine/onnx/convert/convert.js";
import { DecoderSession } from "../src/engine/onnx/cpu/decoder-session.js";
import { SequenceKv } from "../src/engine/onnx/cpu/sequence-kv.js";
import { sequenceShapeOf } from "../src/engine/onnx/kv-shape.js";
import { openCheckpoint } from "../src/model/checkpoint.js";
import { parseCount, printTable } from "./support/command-line.js";
import { peerPerplexity } from "./support/llama-cpp.js";

const WINDOW = 512;

const command = new Command("bench/perplexity.ts")
  .description(`Perplexity at each precision, over the second halves of ${WINDOW}-token windows, as llama.cpp has it.`)
  .requiredOption("--text <file>", "UTF-8 text")
  .option("--model <id or folder>", "the checkpoint", "HuggingFaceTB/SmolLM2-135M-Instruct")
  .addOption(new Option("--precision <names...>", "which to measure").choices(PRECISIONS).default(PRECISIONS))
  .option("--windows <count>", "the most windows to score", parseCount, 32)
  .option("--threads <count>", "for both engines", parseCount, availableParallelism())
  .option("--llama-bin <folder>", "where llama-perplexity is")
  .option("--gguf <files...>", "the same model for llama.cpp, to score on the same windows")
  .parse();
const options = command.opts<{
  text: string;
  model: string;
  precision: Precision[];
  windows: number;
  threads: number;
  llamaBin?: string;
  gguf?: string[];
}>();
const { threads } = options;
if (options.gguf && !options.llamaBin) command.error("--gguf needs --llama-bin");

const checkpoint = await openCheckpoint(options.model, { weights: true });
const windows = await cutWindows(await readFile(options.text, "utf8"));
if (windows.length === 0) command.error(`--text must hold at least ${WINDOW} tokens`);

const rows: string[][] = [];
for (const precision of options.precision) {
  const model = await convertCheckpoint(checkpoint, { precision });
  rows.push(["Stator", precision, perplexity(model).toFixed(3)]);
}
for (const gguf of options.gguf ?? []) {
  const peer = { binFolder: options.llamaBin!, gguf, threads };
  const score = await peerPerplexity(peer, options.text, WINDOW, windows.length);
  rows.push(["llama.cpp", basename(gguf), score.toFixed(3)]);
}
console.log(`${checkpoint.name}, ${windows.length} windows of ${basename(options.text)}\n`);
printTable(["Engine", "Weights", "Perplexity"], rows);

/** Where the tokenizer starts a text with a BOS token, that token replaces the first of each window. */
async function cutWindows(text: string): Promise<number[][]> {
  const tokenizer = Tokenizer.fromFile(join(checkpoint.directory, "tokenizer.json"));
  const tokens = (await tokenizer.encode(text)).getIds();
  const start = (await tokenizer.encode("")).getIds().slice(0, 1);
  const count = Math.min(options.windows, Math.floor(tokens.length / WINDOW));
  return Array.from({ length: count }, (_, index) => [
    ...start,
    ...tokens.slice(index * WINDOW + start.length, (index + 1) * WINDOW),
  ]);
}

function perplexity(model: ConvertedModel): number {
  const session = new DecoderSession(model, { threads, spin: false });
  const kv = new SequenceKv(sequenceShapeOf(model.spec));
  const wanted = Array.from({ length: WINDOW / 2 - 1 }, (_, index) => WINDOW / 2 + index);
  let loss = 0;
  for (const tokens of windows) {
    kv.length = 0;
    const logits = session.forward({ rows: [{ kv, tokens }], wanted });
    for (const [index, position] of wanted.entries()) loss += surprise(logits[index]!, tokens[position + 1]!);
  }
  session.close();
  return Math.exp(loss / (windows.length * wanted.length));
}

/** The negative log probability of `token`, in nats. */
function surprise(logits: Float32Array, token: number): number {
  const chosen = logits[token]!;
  let sum = 0;
  for (let id = 0; id < logits.length; id++) sum += Math.exp(logits[id]! - chosen);
  return Math.log(sum);
}
