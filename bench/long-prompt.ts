import { setTimeout as sleep } from "node:timers/promises";
import { Command } from "commander";
import { parseCount, printTable } from "./support/command-line.js";
import { type TimedAnswer, timeAnswer } from "./support/timed-answer.js";
import { withMesh } from "./support/with-mesh.js";

const SHORT = { tokens: 16, answer: 8 };
const [BEHIND, BESIDE] = [4, 32];
const SENDING_EVERY_MS = 60_000;

const command = new Command("bench/long-prompt.ts")
  .description("Times short requests during a long prompt's prefill and its answer. Flags after -- are for stator up.")
  .argument("[flags...]")
  .option("--model <id or folder>", "the checkpoint", "HuggingFaceTB/SmolLM2-1.7B-Instruct")
  .option("--length <tokens>", "of the long prompt", parseCount, 7900)
  .option("--output-length <tokens>", "of its answer", parseCount, 64)
  .parse();
const { model, length, outputLength } = command.opts<{ model: string; length: number; outputLength: number }>();

let prompts = 0;

await withMesh(["--model", model, "--served-model-name=bench", ...command.args], async (url) => {
  const ask = (tokens: number, answer: number, onFirst?: () => void): Promise<TimedAnswer> =>
    timeAnswer(
      url,
      { prompt: `${++prompts}.${" the".repeat(tokens - 3)}`, max_tokens: answer, ignore_eos: true },
      onFirst,
    );
  const shorts = (count: number): Promise<TimedAnswer[]> =>
    Promise.all(Array.from({ length: count }, () => ask(SHORT.tokens, SHORT.answer)));
  const slowest = (answers: TimedAnswer[]): number =>
    Math.max(...answers.map(({ sentAt, firstAt }) => firstAt - sentAt));

  await shorts(BEHIND);
  const alone = slowest(await shorts(BEHIND));
  let beside: Promise<TimedAnswer[]> | undefined;
  const long = ask(length, outputLength, () => {
    beside = shorts(BESIDE);
  });
  const rows = [["Alone", alone.toFixed(0), "1.0"]];
  const startedAt = performance.now();
  await sleep(1000);
  while (!beside) {
    const when = `${((performance.now() - startedAt) / 1000).toFixed(0)} s into the prefill`;
    const behind = slowest(await shorts(BEHIND));
    rows.push([when, behind.toFixed(0), (behind / alone).toFixed(1)]);
    await Promise.race([long, sleep(SENDING_EVERY_MS, undefined, { ref: false })]);
  }
  printTable([`${BEHIND} short requests`, "The last first token, ms", "Ratio"], rows);
  const [{ sentAt, firstAt, lastAt }, others] = await Promise.all([long, beside]);
  const ended = others.filter((other) => other.lastAt < lastAt).length;
  console.log(
    `The prefill took ${((firstAt - sentAt) / 1000).toFixed(0)} s. ${ended} of ${BESIDE} short requests began and ended during its answer.`,
  );
});
