import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Command } from "commander";
import type { MeshStatus } from "../src/mesh/mesh-status.js";
import { openCheckpoint } from "../src/model/checkpoint.js";
import { printTable } from "./support/command-line.js";
import { costsOf, isolate, Processes } from "./support/processes.js";
import { addSimWorkers, startSimMesh } from "./support/sim-mesh.js";

const [SURVIVORS, VICTIMS] = [40, 460];
const WATCH_MS = 15_000;

const options = new Command("bench/mass-loss.ts")
  .description(`Kills ${VICTIMS} of ${SURVIVORS + VICTIMS} simulated workers at once, and watches the others' streams.`)
  .option("--baseline <folder>", "a built checkout of another commit, whose gateway is tried too")
  .parse()
  .opts<{ baseline?: string }>();
const { directory } = await openCheckpoint("HuggingFaceTB/SmolLM2-135M-Instruct", { weights: false });
isolate();

async function readyIds(url: string): Promise<string[]> {
  const { instances } = (await (await fetch(`${url}/v1/mesh`)).json()) as MeshStatus;
  return instances.filter(({ state }) => state === "ready").map(({ id }) => id);
}

/** Reads an answer from one worker until `signal` aborts, and gives the times at which its pieces came. */
async function follow(url: string, workerId: string, signal: AbortSignal): Promise<number[]> {
  const body = JSON.stringify({ prompt: "Hi", max_tokens: 1500, stream: true, worker_id: workerId });
  const times: number[] = [];
  try {
    const response = await fetch(`${url}/v1/completions`, { method: "POST", body, signal });
    for await (const _ of response.body!) times.push(performance.now());
  } catch (error) {
    if (!signal.aborted) throw error;
  }
  return [...times, performance.now()];
}

async function measure(processes: Processes, entry: string | undefined): Promise<(string | number)[]> {
  // A token every 50 ms or so.
  const mesh = { model: directory, workers: SURVIVORS, blockSize: 16, cacheTokens: 2048, speedup: 0.16, port: 8000 };
  const { url, pid } = await startSimMesh(processes, { ...mesh, entry });
  const survivors = await readyIds(url);
  const victims = await addSimWorkers(processes, { ...mesh, workers: VICTIMS }, SURVIVORS + VICTIMS);
  const stop = new AbortController();
  const streams = Promise.all(survivors.map((id) => follow(url, id, stop.signal)));
  await sleep(3000);
  const [killedAt, cpuBefore] = [performance.now(), costsOf(pid).cpuMs];
  process.kill(victims, "SIGKILL");
  await sleep(WATCH_MS);
  const cpuMs = costsOf(pid).cpuMs - cpuBefore;
  stop.abort();
  const gaps = (await streams).flatMap((times) =>
    times.flatMap((time, index) => (time > killedAt ? [time - (times[index - 1] ?? killedAt)] : [])),
  );
  return [Math.round(Math.max(...gaps)), (cpuMs / 1000).toFixed(1), (await readyIds(url)).length];
}

const rows = [["This build", ...(await Processes.scope((processes) => measure(processes, undefined)))]];
if (options.baseline) {
  const entry = join(options.baseline, "dist/cli/main.js");
  rows.push(["Baseline", ...(await Processes.scope((processes) => measure(processes, entry)))]);
}
printTable(["Gateway", "Longest pause, ms", `Its CPU in ${WATCH_MS / 1000} s, s`, "Workers still ready"], rows);
