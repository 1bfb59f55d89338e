import { writeFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Command } from "commander";
import { startLlamaServers } from "./peers/llama-server.js";
import { median, parseCount, printTable } from "./support/command-line.js";
import { bytesOf, isolate, Processes, scratchFolder, until } from "./support/processes.js";
import { timeAnswer } from "./support/timed-answer.js";
import { withMesh } from "./support/with-mesh.js";

const SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct";
const MODELS = [SMALL, "HuggingFaceTB/SmolLM2-360M-Instruct", "sentence-transformers/all-mpnet-base-v2"] as const;
/** Any two of the models fit it, and all three do not. */
const MAX_MEMORY = "1500M";
const WORKER = /\0worker\0/;

const options = new Command("bench/on-demand.ts")
  .description(
    "Times the request that loads a model, beside llama-server's own start. Then loads three models, of which two fit. " +
      `First run: stator models pull ${MODELS.join(" ")}`,
  )
  .requiredOption("--llama-bin <folder>", "a llama.cpp")
  .requiredOption("--gguf <file>", `${SMALL} as Q8_0`)
  .option("--rounds <count>", "starts of each side", parseCount, 5)
  .option("--seconds <count>", "of the mixed load", parseCount, 60)
  .parse()
  .opts<{ llamaBin: string; gguf: string; rounds: number; seconds: number }>();
isolate();

const untilUnloaded = (): Promise<void> => until("the unloading", async () => bytesOf(WORKER) === 0);
const megabytes = (bytes: number): string => (bytes / 1e6).toFixed(0);

async function timed(work: () => Promise<unknown>): Promise<number> {
  const startedAt = performance.now();
  await work();
  return performance.now() - startedAt;
}

async function waking(url: string): Promise<void> {
  const peer = { binFolder: options.llamaBin, gguf: options.gguf, threads: availableParallelism() };
  const sizes = { slots: 1, slotTokens: 8192, promptCacheMb: 0 };
  const [own, peers]: [number[], number[]] = [[], []];
  for (let round = 0; round < options.rounds; round++) {
    own.push(await timed(() => timeAnswer(url, { prompt: "Hi", max_tokens: 1 })));
    await untilUnloaded();
    peers.push(
      await Processes.scope((processes) => timed(() => startLlamaServers(processes, { ...peer, ...sizes }, [[]]))),
    );
  }
  const row = (name: string, times: number[]): string[] => [
    name,
    ...[median(times), Math.max(...times)].map((ms) => ms.toFixed(0)),
  ];
  printTable(["From nothing to a token, ms", "Median", "Slowest"], [row("Stator", own), row("llama-server", peers)]);
}

/** Two clients for each model, which pause for up to 4 s between requests. */
async function mixedLoad(url: string): Promise<void> {
  const endAt = performance.now() + 1000 * options.seconds;
  const results = MODELS.map((model) => ({ model, times: [] as number[], failures: 0 }));
  const client = async (result: (typeof results)[number]): Promise<void> => {
    const { model } = result;
    const [route, fields] =
      model === MODELS[2] ? ["embeddings", { input: "A cat" }] : ["completions", { prompt: "Once", max_tokens: 16 }];
    const body = JSON.stringify({ model, ...fields });
    const ask = async (): Promise<unknown> => {
      const response = await fetch(`${url}/v1/${route}`, { method: "POST", body });
      return response.ok ? response.json() : Promise.reject(new Error(await response.text()));
    };
    for (; performance.now() < endAt; await sleep(4000 * Math.random()))
      await timed(ask).then(
        (ms) => result.times.push(ms),
        () => result.failures++,
      );
  };
  let peak = 0;
  const sampler = setInterval(() => {
    peak = Math.max(peak, bytesOf(WORKER));
  }, 250);
  await Promise.all([...results, ...results].map(client));
  clearInterval(sampler);
  await untilUnloaded();
  printTable(
    ["Model", "Answers", "Failures", "Median, ms", "Slowest"],
    results.map(({ model, times, failures }) => [
      model,
      times.length,
      failures,
      median(times).toFixed(0),
      Math.max(...times).toFixed(0),
    ]),
  );
  printTable(
    ["Memory, MB", "Allowed", "The workers' peak", "Idle, with the gateway"],
    [["", Number.parseInt(MAX_MEMORY, 10), megabytes(peak), megabytes(bytesOf(/\0(up|worker)\0/))]],
  );
}

const onDemand = ["--min-replicas=0", "--idle-timeout=1"];
await withMesh([`--model=${SMALL}`, "--served-model-name=bench", ...onDemand], waking);

const file = join(scratchFolder(), "mesh.yaml");
const services = Object.fromEntries(MODELS.map((model, index) => [`model-${index}`, { role: "worker", model }]));
const common = { minReplicas: 0, idleTimeout: 10, maxMemory: MAX_MEMORY, kvCacheMemory: "100M" };
writeFileSync(file, JSON.stringify({ common, services }));
await withMesh(["-f", file], mixedLoad);
