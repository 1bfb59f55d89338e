import { join } from "node:path";
import { Command } from "commander";
import { median, parseCount, printTable } from "./support/command-line.js";
import { scratchFolder } from "./support/processes.js";
import { type TimedAnswer, timeAnswer } from "./support/timed-answer.js";
import { withMesh, withMeshes } from "./support/with-mesh.js";

const WORKERS = 2;
/** The conversations are this many times the memory caches. */
const OVERFLOW = 4;
const WORDS = "harbour winter letter garden engine silver market island bridge forest".split(" ");

const options = new Command("bench/kv-disk.ts")
  .description(
    "Gives conversations that outgrow the memory cache a second turn, with and without --kv-disk, and a third after a restart.",
  )
  .option("--model <id or folder>", "the checkpoint", "HuggingFaceTB/SmolLM2-135M-Instruct")
  .option("--conversations <count>", "at least 12, so that one fits a worker's cache", parseCount, 12)
  .option("--length <tokens>", "of each first message", parseCount, 1000)
  .parse()
  .opts<{ model: string; conversations: number; length: number }>();

type Chat = { role: string; content: string }[];
const cacheTokens = Math.floor((options.conversations * options.length) / OVERFLOW / WORKERS);
const plain = [`--model=${options.model}`, "--served-model-name=bench", `--kv-cache-tokens=${cacheTokens}`];
const tiered = [...plain, `--kv-disk=${join(scratchFolder(), "kv")}`];
const openings = Array.from({ length: options.conversations }, (_, chat) =>
  Array.from({ length: options.length }, () => WORDS[Math.floor(Math.random() * WORDS.length)])
    .join(" ")
    .concat(` (${chat})`),
);
const chatsOf = (): Chat[] => openings.map((content) => [{ role: "user", content }]);

async function turn(url: string, chat: Chat): Promise<TimedAnswer> {
  const answer = await timeAnswer(url, { messages: chat, max_tokens: 16, ignore_eos: true });
  chat.push({ role: "assistant", content: answer.text }, { role: "user", content: "Which word came most often?" });
  return answer;
}

function rowOf(name: string, answers: TimedAnswer[]): string[] {
  const sum = (of: (answer: TimedAnswer) => number): number => answers.reduce((total, each) => total + of(each), 0);
  const cached = sum(({ cachedTokens }) => cachedTokens) / sum(({ promptTokens }) => promptTokens);
  const firsts = answers.map(({ firstAt, sentAt }) => firstAt - sentAt);
  return [name, median(firsts).toFixed(0), Math.max(...firsts).toFixed(0), `${(100 * cached).toFixed(0)}%`];
}

const chats = [chatsOf(), chatsOf()] as const;
const rows: string[][] = [];
await withMeshes([plain, tiered], async (urls) => {
  for (const name of ["First turn", "Second turn"]) {
    const answers: [TimedAnswer[], TimedAnswer[]] = [[], []];
    for (const index of openings.keys())
      for (const side of [0, 1] as const) answers[side].push(await turn(urls[side]!, chats[side][index]!));
    rows.push(rowOf(`${name}, memory alone`, answers[0]), rowOf(`${name}, with the disk`, answers[1]));
  }
});
await withMesh(tiered, async (url) => {
  const answers: TimedAnswer[] = [];
  for (const chat of chats[1]) answers.push(await turn(url, chat));
  rows.push(rowOf("Third turn, after a restart", answers));
});
printTable(["", "First token, median ms", "Slowest", "Prompt tokens cached"], rows);
