import { randomInt } from "node:crypto";
import { cpus } from "node:os";
import { Command } from "commander";
import { convertCheckpoint } from "../src/engine/onnx/convert/convert.js";
import { OnnxRunner } from "../src/engine/onnx/cpu/onnx-runner.js";
import { disableFlashAttention } from "../src/engine/onnx/runtime.js";
import { Scheduler } from "../src/engine/scheduler/scheduler.js";
import { DEFAULT_CACHE_KEY } from "../src/kv/cache-key.js";
import { openCheckpoint } from "../src/model/checkpoint.js";
import { median, parseCount, printTable } from "./support/command-line.js";

const CACHE = { blockSize: 16, blockCount: 768 };
const LIMITS = { contextLength: 4096, maxSequences: 8, prefillChunkTokens: 128 };
const SAMPLING = { temperature: 0.6, topK: 20, topP: 0.95, minP: 0, seed: 1n };
const CHAT = { chats: 8, turns: 4, tokensIn: 48, tokensOut: 48 };
const RESUME = { prompt: 256, answers: [32, 256] };
const LONG = { context: 2048, rows: 4, steps: 24 };

interface Side {
  name: string;
  runner: OnnxRunner;
  isExact: boolean;
  exactTurns?: boolean;
}

/** One side's scheduler, with an empty cache. */
class Trial {
  readonly scheduler: Scheduler;
  readonly #answers: number[][] = [];

  constructor(private readonly side: Side) {
    this.scheduler = new Scheduler(side.runner, { ...LIMITS, exactTurns: side.exactTurns });
  }

  /** Gives the answer, which grows with each step. */
  add(prompt: number[], maxTokens: number, soFar: number[] = []): number[] {
    const id = this.#answers.push([]) - 1;
    const answerStart = this.side.isExact ? prompt.length : undefined;
    const request = { answerStart, maxTokens, sampling: SAMPLING, stopTokenIds: [], cacheKey: DEFAULT_CACHE_KEY };
    this.scheduler.add(id, { ...request, tokens: [...prompt, ...soFar] });
    return this.#answers[id]!;
  }

  /** Steps until the work is over or `isDone`, and gives the CPU time in milliseconds. */
  async run(isDone = (): boolean => false): Promise<number> {
    const before = process.cpuUsage();
    while (!this.scheduler.idle && !isDone()) {
      const outputs = this.scheduler.commit(await this.side.runner.step(this.scheduler.plan()));
      for (const { id, tokens } of outputs) this.#answers[id]!.push(...tokens);
    }
    const { user, system } = process.cpuUsage(before);
    return (user + system) / 1000;
  }
}

const options = new Command("bench/exact.ts")
  .description("Measures what exact answers cost in q8, in CPU time on one thread. The sides take turns.")
  .option("--model <id or folder>", "the checkpoint", "HuggingFaceTB/SmolLM2-135M-Instruct")
  .option("--rounds <count>", "measurements behind a median", parseCount, 2)
  .parse()
  .opts<{ model: string; rounds: number }>();

const checkpoint = await openCheckpoint(options.model, { weights: true });
const model = await convertCheckpoint(checkpoint, { precision: "q8" });
const { vocabSize } = model.architecture;
const inexact: Side = { name: "Inexact", runner: openRunner(), isExact: false };
disableFlashAttention();
const exact: Side = { name: "The default", runner: openRunner(), isExact: true };
const exactTurns: Side = { ...exact, name: "`--exact-turns`", exactTurns: true };

console.log(`${checkpoint.name} on ${cpus()[0]?.model}\n`);
await compareWork();
await compareChats();
await Promise.all([inexact.runner.close(), exact.runner.close()]);

function openRunner(): OnnxRunner {
  const sizes = { cache: CACHE, maxSequences: LIMITS.maxSequences, sampledVocabSize: vocabSize };
  return new OnnxRunner({ model, ...sizes, threads: 1, spin: false });
}

function randomTokens(length: number): number[] {
  return Array.from({ length }, () => randomInt(vocabSize));
}

/** For each side, the median of each figure that `measure` gives. */
async function inTurns(sides: Side[], measure: (side: Side) => Promise<number[]>): Promise<number[][]> {
  const samples = sides.map((): number[][] => []);
  for (let round = 0; round < options.rounds; round++) {
    for (const [index, side] of sides.entries()) samples[index]!.push(await measure(side));
  }
  return samples.map((rounds) => rounds[0]!.map((_, figure) => median(rounds.map((round) => round[figure]!))));
}

async function compareWork(): Promise<void> {
  const names = [
    `Prefill ${LONG.context} tokens`,
    `Decode ${LONG.rows} rows at ${LONG.context}, a step`,
    ...RESUME.answers.map((length) => `Resume after ${length} tokens, with a prompt of ${RESUME.prompt}`),
  ];
  const [before, after] = await inTurns([inexact, exact], async (side) => {
    const times = await longContextMs(side);
    for (const length of RESUME.answers) {
      const trial = new Trial(side);
      trial.add(randomTokens(RESUME.prompt), 1, randomTokens(length));
      times.push(await trial.run());
    }
    return times;
  });
  const rows = names.map((name, index) => {
    const [inexactMs, exactMs] = [before![index]!, after![index]!];
    return [name, Math.round(inexactMs), Math.round(exactMs), (exactMs / inexactMs).toFixed(2)];
  });
  printTable(["CPU ms", "Inexact", "Exact", "Ratio"], rows);
}

/** The time of a long prefill, and of a decoding step after it. */
async function longContextMs(side: Side): Promise<number[]> {
  const trial = new Trial(side);
  const prompt = randomTokens(LONG.context);
  trial.add(prompt, 1);
  const prefillMs = await trial.run();
  const answers = Array.from({ length: LONG.rows }, () => trial.add(prompt, 1 + LONG.steps));
  await trial.run(() => answers.every(({ length }) => length > 0));
  return [prefillMs, (await trial.run()) / LONG.steps];
}

async function compareChats(): Promise<void> {
  const { chats, turns, tokensIn, tokensOut } = CHAT;
  const sides = [inexact, exact, exactTurns];
  const medians = await inTurns(sides, async (side) => {
    const trial = new Trial(side);
    let histories = Array.from({ length: chats }, (): number[] => []);
    let ms = 0;
    for (let turn = 0; turn < turns; turn++) {
      const prompts = histories.map((history) => [...history, ...randomTokens(tokensIn)]);
      const answers = prompts.map((prompt) => trial.add(prompt, tokensOut));
      ms += await trial.run();
      histories = prompts.map((prompt, chat) => [...prompt, ...answers[chat]!]);
    }
    return [trial.scheduler.computedPromptTokens, (chats * turns * tokensOut) / (ms / 1000)];
  });
  const rows = medians.map(([computed, rate], index) => [
    sides[index]!.name,
    computed!,
    Math.round(rate!),
    (rate! / medians[0]![1]!).toFixed(2),
  ]);
  printTable(["Chats", "Prompt tokens computed", "Output tokens a CPU second", "Ratio"], rows);
}
