import { Command } from "commander";
import type { Report } from "../src/load/index.js";
import { openCheckpoint } from "../src/model/checkpoint.js";
import { parseCount, printTable } from "./support/command-line.js";
import { loadFromChild } from "./support/load-child.js";
import { costsOf, isolate, Processes, until, untilServed } from "./support/processes.js";
import { addSimWorkers } from "./support/sim-mesh.js";
import { STATOR } from "./support/with-mesh.js";

const options = new Command("bench/routers.ts")
  .description("Measures the busiest router and gateway of a mesh of simulated workers, by how many routers it has.")
  .option("--model <id or folder>", "gives the tokenizer and template", "HuggingFaceTB/SmolLM2-135M-Instruct")
  .option("--routers <counts...>", "0 has each gateway follow all events itself", ["0", "1", "4"])
  .option("--gateways <count>", "each a process", parseCount, 2)
  .option("--workers <count>", "simulated workers", parseCount, 64)
  .option("--worker-processes <count>", "which they are spread over", parseCount, 1)
  .option("--clients <count>", "processes that send the load", parseCount, 1)
  .option("--rate <counts...>", "requests a second that are offered, each in turn", ["60"])
  .option("--seconds <count>", "of load, after as long a warm-up", parseCount, 45)
  .option("--block-size <tokens>", "of the workers' caches", parseCount, 16)
  .parse()
  .opts<
    { model: string; routers: string[]; rate: string[] } & Record<
      "gateways" | "workers" | "workerProcesses" | "clients" | "seconds" | "blockSize",
      number
    >
  >();
const { directory: model } = await openCheckpoint(options.model, { weights: false });
isolate();

const PORT = 8000;
const JOIN = `--join=127.0.0.1:${PORT + 1}`;
/** Half of each prompt is one of four prefixes for each worker. A cache has room for its share, and far from all. */
const SHAPE = { prefixLength: 512, suffixLength: 512, outputLength: 128, prefixesPerWorker: 4, cacheTokens: 16_384 };

async function startServers(processes: Processes, role: string, ports: number[], flags: string[]): Promise<number[]> {
  const pids = ports.map((port) =>
    processes.start(process.execPath, [
      STATOR,
      role,
      `--port=${port}`,
      `--mesh-port=${port + 1}`,
      "--log-level=warn",
      ...flags,
    ]),
  );
  for (const port of ports)
    await until(`a ${role}'s start`, async () => (await fetch(`http://127.0.0.1:${port}/live`)).ok);
  return pids;
}

/** The first half of each client's requests is its warm-up. */
function sendLoad(urls: string[], rate: number, seed: number): Promise<Report> {
  const { clients, seconds, workers } = options;
  const measured = Math.round((rate * seconds) / clients);
  const flags = {
    url: urls.join(","),
    model: "bench",
    rate: rate / clients,
    requests: 2 * measured,
    warmup: measured,
    groups: Math.round((SHAPE.prefixesPerWorker * workers) / clients),
    "prefix-length": SHAPE.prefixLength,
    "suffix-length": SHAPE.suffixLength,
    "output-length": SHAPE.outputLength,
    seed,
  };
  return loadFromChild(flags);
}

async function endedRequests(urls: string[]): Promise<number> {
  const texts = await Promise.all(urls.map(async (url) => (await fetch(`${url}/metrics`)).text()));
  const counts = texts.join("").matchAll(/^stator_requests_total\{.*outcome="ok".*\} (\d+)$/gm);
  return [...counts].reduce((sum, [, count]) => sum + Number(count), 0);
}

/** The public ports of its gateways, and the ids of its processes. */
interface RunningMesh {
  urls: string[];
  routers: number[];
  gateways: number[];
  hosts: number[];
}

async function startMesh(processes: Processes, routerCount: number): Promise<RunningMesh> {
  const portsFrom = (first: number, count: number): number[] =>
    Array.from({ length: count }, (_, at) => first + 2 * at);
  const ports = portsFrom(PORT, options.gateways);
  const remote = routerCount > 0 ? ["--remote-router=discover"] : [];
  const gateways = await startServers(processes, "gateway", [PORT], remote);
  gateways.push(...(await startServers(processes, "gateway", ports.slice(1), [...remote, JOIN])));
  const routers = await startServers(processes, "router", portsFrom(PORT + 1000, routerCount), [JOIN]);
  const workers = Math.ceil(options.workers / options.workerProcesses);
  const mesh = { model, workers, blockSize: options.blockSize, cacheTokens: SHAPE.cacheTokens, speedup: 1, port: PORT };
  const total = workers * options.workerProcesses;
  const hosts = await Promise.all(
    Array.from({ length: options.workerProcesses }, () => addSimWorkers(processes, mesh, total)),
  );
  const urls = ports.map((port) => `http://127.0.0.1:${port}`);
  for (const url of urls) await untilServed(url);
  return { urls, routers, gateways, hosts };
}

let lastSeed = 0;

async function measure({ urls, routers, gateways, hosts }: RunningMesh, rate: number): Promise<(string | number)[]> {
  const sample = async (): Promise<{ requests: number; at: number; cpuMs: Map<number, number> }> => ({
    requests: await endedRequests(urls),
    at: performance.now(),
    cpuMs: new Map([...routers, ...gateways, ...hosts].map((pid) => [pid, costsOf(pid).cpuMs])),
  });
  const running = Promise.all(Array.from({ length: options.clients }, () => sendLoad(urls, rate, lastSeed++)));
  await new Promise((resolve) => setTimeout(resolve, 1000 * options.seconds));
  const before = await sample();
  await new Promise((resolve) => setTimeout(resolve, 1000 * options.seconds));
  const after = await sample();
  const reports = await running;

  const sum = (figure: (report: Report) => number): number => reports.reduce((all, report) => all + figure(report), 0);
  const requests = after.requests - before.requests;
  const spentMs = (pids: number[]): number[] => pids.map((pid) => after.cpuMs.get(pid)! - before.cpuMs.get(pid)!);
  const busiest = (pids: number[]): string =>
    pids.length === 0 ? "" : ((1000 * Math.max(...spentMs(pids))) / requests).toFixed(0);
  const cores = (pids: number[]): string =>
    (spentMs(pids).reduce((all, ms) => all + ms, 0) / (after.at - before.at)).toFixed(1);
  return [
    routers.length,
    rate,
    ((1000 * requests) / (after.at - before.at)).toFixed(0),
    sum(({ requests }) => requests.failed),
    `${((100 * sum(({ tokens }) => tokens.cached ?? 0)) / sum(({ tokens }) => tokens.prompt)).toFixed(1)}%`,
    (sum(({ timeToFirstToken }) => timeToFirstToken!.mean) / reports.length).toFixed(0),
    ...[routers, gateways, hosts].map(busiest),
    [routers, gateways, hosts].map(cores).join(" / "),
  ];
}

const rows: (string | number)[][] = [];
for (const count of options.routers) {
  await Processes.scope(async (processes) => {
    const mesh = await startMesh(processes, Number(count));
    lastSeed = 0;
    for (const rate of options.rate) {
      rows.push(await measure(mesh, Number(rate)));
      console.error(rows.at(-1)!.join(" "));
    }
  });
}
printTable(
  [
    "Routers",
    "Requests a second: offered",
    "Answered",
    "Failed",
    "Hit rate",
    "Mean first token, ms",
    "CPU µs for each request of the mesh: busiest router",
    "Busiest gateway",
    "Busiest process of workers",
    "Cores: routers / gateways / workers",
  ],
  rows,
);
