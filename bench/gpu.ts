// `stator up --device cuda` beside a vLLM server on the same GPU, both through HTTP, in turns.
import { openSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { Command } from "commander";
import { readDecoderSpec } from "../src/model/architecture.js";
import { startVllm } from "./peers/vllm.js";
import { geometricMean, median, parseCount, printTable } from "./support/command-line.js";
import { type Cell, GREEDY, QWEN3_SAMPLING, randomPrompts, timeDecoding, timePrefill } from "./support/http-speeds.js";
import { Processes, type Server, scratchFolder, untilServed } from "./support/processes.js";

const STATOR = fileURLToPath(new URL("../dist/cli/main.js", import.meta.url));
const [STATOR_PORT, VLLM_PORT] = [18_400, 18_401];

const options = new Command()
  .requiredOption("--model <folder>", "a checkpoint, such as gpu_checkpoint.py writes")
  .option("--python <path>", "a Python with vLLM; without it there is no peer")
  .option("--steps <count>", "tokens in each answer", parseCount, 256)
  .option("--rounds <count>", "timed rounds, after one to warm up", parseCount, 3)
  .option("--no-restart", "do not start each server a second time, to time a warm start")
  .option("--logs <folder>", "where the servers' logs stay")
  .parse()
  .opts<{ model: string; python?: string; steps: number; rounds: number; restart: boolean; logs?: string }>();

const { model, python, steps, rounds } = options;
const { vocabSize } = (await readDecoderSpec(model)).architecture;
const cells: Cell[] = [128, 2048].flatMap((context) => [1, 16, 64].map((batch) => ({ context, batch })));
const logTo = (name: string): number => openSync(join(options.logs ?? scratchFolder(), `${name}.log`), "a");

type Measure = "decode" | "prefill" | "sampled";

/** vLLM's engine is a child process, which would outlive a killed server and keep the GPU's memory. */
const started: number[] = [];
await Processes.scope((processes) =>
  compare(processes).finally(() => Promise.all(started.map((pid) => processes.stop(pid)))),
);

async function compare(processes: Processes): Promise<void> {
  // vLLM goes first, with half of the memory. Stator takes its default share of the rest.
  const peer =
    python &&
    (await timeStart(processes, () => startVllm(processes, { python, model, port: VLLM_PORT, log: logTo("vllm") })));
  const own = await timeStart(processes, () => startStator(processes));
  const servers = peer ? [own, peer] : [own];
  printTable(
    ["Seconds to the first answer", "First start", "Again"],
    servers.map(({ seconds }, index) => [index ? "vLLM" : "Stator", ...seconds.map((each) => each.toFixed(1))]),
  );

  const results: Record<Measure, number[]>[] = [];
  for (const cell of cells) results.push(await measure(cell, servers));
  const ratios = (of: Measure): number[] => results.map((result) => result[of][0]! / (result[of][1] ?? Number.NaN));
  const kept = results.map(({ sampled, decode }) => sampled[0]! / decode[0]!);
  const show = (result: (typeof results)[number], of: Measure): string[] => {
    const [ours, theirs] = result[of] as [number, number?];
    return [whole(ours), theirs ? whole(theirs) : "", theirs ? times(ours / theirs) : ""];
  };
  const means = [geometricMean(ratios("decode")), geometricMean(ratios("prefill")), geometricMean(kept)].map(times);
  printTable(
    ["Context", "Batch", "Decode", "vLLM", "Ratio", "Prefill", "vLLM", "Ratio", "Sampling keeps"],
    [
      ...results.map((result, index) => {
        const { context, batch } = cells[index]!;
        return [whole(context), batch, ...show(result, "decode"), ...show(result, "prefill"), times(kept[index]!)];
      }),
      ["Geometric mean", "", "", "", means[0]!, "", "", means[1]!, means[2]!],
    ],
  );
}

/** The median tokens a second, for each server. Only Stator samples. */
async function measure(cell: Cell, servers: readonly Server[]): Promise<Record<Measure, number[]>> {
  const speeds = servers.map((): Record<Measure, number[]> => ({ decode: [], prefill: [], sampled: [] }));
  for (let round = 0; round <= rounds; round++) {
    const prompts = randomPrompts(cell, vocabSize);
    for (const [index, { url }] of servers.entries()) {
      speeds[index]!.prefill.push(await timePrefill(url, prompts));
      speeds[index]!.decode.push(await timeDecoding(url, prompts, steps, GREEDY));
      if (index === 0) speeds[index]!.sampled.push(await timeDecoding(url, prompts, steps, QWEN3_SAMPLING));
    }
  }
  const medians = (of: Measure): number[] => speeds.map((each) => median(each[of].slice(1)));
  return { decode: medians("decode"), prefill: medians("prefill"), sampled: medians("sampled") };
}

function startStator(processes: Processes): Server {
  const args = [
    STATOR,
    "up",
    "--device=cuda",
    `--model=${model}`,
    "--served-model-name=bench",
    `--port=${STATOR_PORT}`,
  ];
  return { url: `http://127.0.0.1:${STATOR_PORT}`, pid: processes.start(process.execPath, args, {}, logTo("stator")) };
}

/** The second start finds what the first has compiled and cached. */
async function timeStart(processes: Processes, start: () => Server): Promise<Server & { seconds: number[] }> {
  const seconds: number[] = [];
  for (;;) {
    const startedAt = performance.now();
    const server = start();
    started.push(server.pid);
    await Promise.race([untilServed(server.url), processes.failureOf(server.pid)]);
    seconds.push((performance.now() - startedAt) / 1000);
    if (!options.restart || seconds.length === 2) return { ...server, seconds };
    await processes.stop(server.pid);
  }
}

function whole(value: number): string {
  return Math.round(value).toLocaleString("en");
}

function times(ratio: number): string {
  return Number.isNaN(ratio) ? "" : `${ratio.toFixed(2)}x`;
}
