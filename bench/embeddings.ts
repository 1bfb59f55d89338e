import { readdirSync } from "node:fs";
import { availableParallelism } from "node:os";
import { basename } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Command } from "commander";
import { openCheckpoint } from "../src/model/checkpoint.js";
import { startEmbeddingServer } from "./peers/llama-server.js";
import { startSentenceTransformers } from "./peers/sentence-transformers.js";
import { median, parseCount, printTable } from "./support/command-line.js";
import { type Embed, type Embedded, leastCosine, overHttp, readPassages } from "./support/embedding-load.js";
import { costsOf, isolate, Processes } from "./support/processes.js";
import { withMesh } from "./support/with-mesh.js";

const options = new Command("bench/embeddings.ts")
  .description("Has Stator and its peers embed the same passages, in turns, on the same cores.")
  .requiredOption("--text <file>", "prose, with empty lines between its paragraphs")
  .option("--model <id or folder>", "the checkpoint", "sentence-transformers/all-MiniLM-L6-v2")
  .option("--python <path>", "a Python with sentence-transformers")
  .option("--llama-bin <folder>", "a llama.cpp that was built for this CPU")
  .option("--gguf <files...>", "the model for llama-server, in each precision to try", [])
  .option("--passages <count>", "in each round", parseCount, 256)
  .option("--rounds <count>", "behind a median", parseCount, 4)
  .option("--request-size <count>", "passages in each request", parseCount, 64)
  .option("--clients <count>", "requests that are open at once", parseCount, 4)
  .parse()
  .opts<{
    text: string;
    model: string;
    python?: string;
    llamaBin?: string;
    gguf: string[];
    passages: number;
    rounds: number;
    requestSize: number;
    clients: number;
  }>();
if (!options.llamaBin !== (options.gguf.length === 0)) throw new Error("--llama-bin and --gguf need each other");
const { directory } = await openCheckpoint(options.model, { weights: true });
isolate();

const QUERY = "How do I read a file line by line?";
const QUERY_GAP_MS = 20;
const QUERIES_ALONE = 50;
/** A trial is too short to tell close settings apart, so this many of each peer's run in every round. */
const FINALISTS = 2;

interface Side {
  name: string;
  setting: string;
  embed: Embed;
  url?: string;
}

type Round = Embedded & { cpuMs: number };

const threads = availableParallelism();
const passages = await readPassages(options.text, directory, options.passages * (options.rounds + 1));
/** Each round has its own passages, so that no cache helps. The first is for trials and for warming up. */
const [spare, ...workloads] = Array.from({ length: options.rounds + 1 }, (_, round) =>
  passages.filter((_, index) => index % (options.rounds + 1) === round),
);
const spareTexts = spare!.map(({ text }) => text);
const sum = (values: number[]): number => values.reduce((total, value) => total + value, 0);
const tokenCounts = workloads.map((workload) => sum(workload.map(({ tokens }) => tokens)));

/** Of every process in this namespace but the client's. Those that wait their turn use next to none. */
function serversCpuMs(): number {
  const pids = readdirSync("/proc").map(Number);
  return sum(pids.filter((pid) => pid > 1).map((pid) => costsOf(pid).cpuMs));
}

function serverSide(name: string, setting: string, url: string): Side {
  return { name, setting, url, embed: overHttp(url, options.requestSize, options.clients) };
}

async function finalistsOf(sides: Side[], texts: string[]): Promise<Side[]> {
  const seconds = new Map<Side, number>();
  for (const side of sides) {
    await side.embed(texts.slice(0, 8));
    seconds.set(side, (await side.embed(texts)).seconds);
    console.error(`Trial of ${side.name}, ${side.setting}: ${(texts.length / seconds.get(side)!).toFixed(1)} a second`);
  }
  return sides.toSorted((a, b) => seconds.get(a)! - seconds.get(b)!).slice(0, FINALISTS);
}

async function llamaSides(processes: Processes, binFolder: string): Promise<Side[]> {
  const longest = Math.max(...passages.map(({ tokens }) => tokens));
  // An input must fit in one batch. Attention spans all of a batch, so a larger one is not always quicker.
  const batches = [1, 4, 16].map((slots) => ({ slots, batchTokens: Math.max(longest, 64 * slots) }));
  const sides: Side[] = [];
  for (const gguf of options.gguf) {
    for (const batch of batches) {
      for (const flash of ["on", "off"]) {
        const server = { binFolder, gguf, threads, ...batch };
        const url = await startEmbeddingServer(processes, server, sides.length, ["--flash-attn", flash]);
        const setting = `${basename(gguf)}, ${batch.slots} slots, flash attention ${flash}`;
        sides.push(serverSide("llama-server", setting, url));
      }
    }
  }
  return finalistsOf(sides, spareTexts.slice(0, options.passages / 4));
}

async function inTurns(sides: Side[]): Promise<Map<Side, Round[]>> {
  const results = new Map(sides.map((side): [Side, Round[]] => [side, []]));
  for (const [round, workload] of workloads.entries()) {
    for (const side of round % 2 ? sides.toReversed() : sides) {
      const before = serversCpuMs();
      const result = await side.embed(workload.map(({ text }) => text));
      results.get(side)!.push({ ...result, cpuMs: serversCpuMs() - before });
      // llama.cpp's tokenizer differs on a few rare characters.
      if (result.tokens !== undefined && Math.abs(result.tokens / tokenCounts[round]! - 1) > 0.01)
        throw new Error(`${side.name} counted ${result.tokens} tokens, not ${tokenCounts[round]}`);
    }
  }
  return results;
}

/** The median and the 95th percentile of a query's time, alone and then during a bulk job. */
async function queryTimes({ name, url, embed }: Side): Promise<string[]> {
  const ask = overHttp(url!, 1, 1);
  const askWhile = async (goesOn: (count: number) => boolean): Promise<string> => {
    const times: number[] = [];
    do {
      await sleep(QUERY_GAP_MS);
      times.push(1000 * (await ask([QUERY])).seconds);
    } while (goesOn(times.length));
    const slow = times.toSorted((a, b) => a - b)[Math.floor(0.95 * times.length)]!;
    return `${median(times).toFixed(1)} / ${slow.toFixed(1)} (${times.length})`;
  };
  const alone = await askWhile((count) => count < QUERIES_ALONE);
  let isBusy = true;
  const bulk = embed([...spareTexts, ...spareTexts]).finally(() => {
    isBusy = false;
  });
  const [during] = await Promise.all([askWhile(() => isBusy), bulk]);
  return [name, alone, during];
}

async function compare(sides: Side[]): Promise<void> {
  const results = await inTurns(sides);
  const speeds = (side: Side): number[] => results.get(side)!.map(({ seconds }) => options.passages / seconds);
  const fastestFirst = sides.toSorted((a, b) => median(speeds(b)) - median(speeds(a)));
  const best = [...new Set(sides.map(({ name }) => name))].map((name) => fastestFirst.find((s) => s.name === name)!);
  const reference = best.find(({ url }) => url === undefined);
  const vectorsOf = (side: Side): string[] => results.get(side)!.flatMap(({ vectors }) => vectors);
  const lengths = workloads.flat().map(({ tokens }) => tokens);
  const mean = (sum(lengths) / lengths.length).toFixed(0);
  console.log(
    `${threads} cores. Passages of ${Math.min(...lengths)} to ${Math.max(...lengths)} tokens, ${mean} on average.\n`,
  );
  printTable(
    ["Server", "Its best", "Passages a second", "CPU ms a passage", "Least cosine", "Stator's ratio (least, most)"],
    best.map((side) => {
      const ratios = speeds(side).map((speed, round) => speeds(sides[0]!)[round]! / speed);
      const range = [Math.min(...ratios), Math.max(...ratios)].map((ratio) => ratio.toFixed(2));
      return [
        side.name,
        side.setting,
        median(speeds(side)).toFixed(1),
        median(results.get(side)!.map(({ cpuMs }) => cpuMs / options.passages)).toFixed(1),
        reference && side !== reference ? leastCosine(vectorsOf(side), vectorsOf(reference)).toFixed(4) : "",
        side === sides[0] ? "" : `${median(ratios).toFixed(2)} (${range.join(", ")})`,
      ];
    }),
  );
  const rows = [];
  for (const side of best) if (side.url) rows.push(await queryTimes(side));
  printTable(["Server", "A query alone: median / p95 ms (queries)", "During a bulk job"], rows);
}

await withMesh(["--model", options.model], (url) =>
  Processes.scope(async (processes) => {
    const sides = [serverSide("Stator", "Defaults", url)];
    await sides[0]!.embed(spareTexts);
    const library = options.python ? startSentenceTransformers(options.python, directory, threads) : undefined;
    if (library) {
      const settings = [4, 8, 16, 32, 64].map((size) => ({
        name: "sentence-transformers",
        setting: `Batches of ${size}`,
        embed: library.withBatchSize(size),
      }));
      // How much it pads depends on how many passages it can sort, so its trials take a whole round.
      sides.push(...(await finalistsOf(settings, spareTexts)));
    }
    if (options.llamaBin) sides.push(...(await llamaSides(processes, options.llamaBin)));
    await compare(sides).finally(library?.stop);
  }),
);
