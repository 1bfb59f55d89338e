import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Command } from "commander";
import { WORKER_FLAGS, WORST_BODIES } from "../test/support/worst-bodies.js";
import { median, parseCount, printTable } from "./support/command-line.js";
import { costsOf, Processes, scratchFolder, untilServed } from "./support/processes.js";
import { STATOR, withMesh } from "./support/with-mesh.js";

const options = new Command("bench/input-size.ts")
  .description(
    "Measures a gateway's time and memory at two sizes of input, and the pause that a bystander sees. Linux only.",
  )
  .option("--model <id or folder>", "gives the tokenizer", "HuggingFaceTB/SmolLM2-135M-Instruct")
  .option("--rounds <count>", "requests behind each median", parseCount, 3)
  .option("--worst [part of a name]", "sends the worst bodies instead, to a gateway with the heap that 1 GiB gives")
  .option("--port <port>", "with --worst, the gateway takes this port and the next", parseCount, 18_400)
  .parse()
  .opts<{ model: string; rounds: number; worst?: string | true; port: number }>();

const listOf = <Item>(length: number, item: (index: number) => Item): Item[] =>
  Array.from({ length }, (_, index) => item(index));
const words = (count: number): string => listOf(count, () => Math.random().toString(36).slice(2, 6)).join(" ");
const user = (content: string): object => ({ role: "user", content });
const tool = (index: number): object => {
  const properties = Object.fromEntries(listOf(20, (key) => [`key${key}`, { type: "string", description: words(5) }]));
  return { type: "function", function: { name: `tool${index}`, parameters: { type: "object", properties } } };
};

/** Each with its larger size. The smaller is a tenth of it. */
const SHAPES: [name: string, size: number, body: (size: number) => object][] = [
  ["Words in a message", 300_000, (size) => ({ messages: [user(words(size))] })],
  ["Letters in one word", 1_000_000, (size) => ({ prompt: words(size / 4).replaceAll(/[ \d]/g, "q") })],
  ["Messages", 10_000, (size) => ({ messages: listOf(size, () => user(words(10))) })],
  ["Token ids", 1_000_000, (size) => ({ prompt: listOf(size, () => Math.floor(Math.random() * 40_000)) })],
  ["Tools", 500, (size) => ({ messages: [user("Hi")], tools: listOf(size, tool) })],
  ["Choices", 120, (size) => ({ prompt: words(1000), n: size })],
];

async function post(url: string, body: object): Promise<Response> {
  const path = "messages" in body ? "/v1/chat/completions" : "/v1/completions";
  const response = await fetch(url + path, { method: "POST", body: JSON.stringify(body) });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

/** The longest gap in a stream of tokens from `workerId` while `work` runs. */
async function longestPause(url: string, workerId: string, work: () => Promise<void>): Promise<number> {
  const stream = await post(url, { prompt: "Hi", stream: true, ignore_eos: true, worker_id: workerId });
  const reader = stream.body!.getReader();
  let [longest, last, isDone] = [0, performance.now(), false];
  const working = work().finally(() => {
    isDone = true;
  });
  while (!isDone) {
    await reader.read();
    longest = Math.max(longest, performance.now() - last);
    last = performance.now();
  }
  await Promise.all([working, reader.cancel()]);
  return longest;
}

interface Mesh {
  gateways: { pid: number }[];
  instances: { id: string }[];
}

/** A new gateway for each size, since a process keeps the memory that it once needed. */
function measure(bodyOf: () => object): Promise<{ cpuMs: number; memoryMb: number; pauseMs: number }> {
  const context = ["--context-length=2000000", "--kv-cache-tokens=4000000", "--prefill-chunk=1000000"];
  return withMesh(["--model", options.model, "--engine=sim", "--sim-speedup=20", ...context], async (url) => {
    const { gateways, instances } = (await (await fetch(`${url}/v1/mesh`)).json()) as Mesh;
    const [{ pid }, [busy, calm]] = [gateways[0]!, instances.map(({ id }) => id)];
    const send = async (body: object): Promise<void> =>
      void (await (await post(url, { ...body, max_tokens: 1, worker_id: busy })).text());
    await send({ messages: [user(words(1000))] });
    // Resets the peak.
    writeFileSync(`/proc/${pid}/clear_refs`, "5");
    const idle = costsOf(pid);
    const cpuMs: number[] = [];
    let memoryMb = 0;
    for (let round = 0; round < options.rounds; round++) {
      const [body, before] = [bodyOf(), costsOf(pid)];
      await send(body);
      cpuMs.push(costsOf(pid).cpuMs - before.cpuMs);
      memoryMb ||= costsOf(pid).peakMb - idle.residentMb;
    }
    const body = bodyOf();
    return { cpuMs: median(cpuMs), memoryMb, pauseMs: await longestPause(url, calm!, () => send(body)) };
  });
}

async function compareSizes(): Promise<void> {
  const rows = [];
  for (const [name, size, body] of SHAPES) {
    const [small, large] = [await measure(() => body(size / 10)), await measure(() => body(size))];
    const pair = (key: keyof typeof small): string => `${small[key].toFixed(0)} / ${large[key].toFixed(0)}`;
    rows.push([name, size, pair("cpuMs"), (large.cpuMs / small.cpuMs).toFixed(1), pair("memoryMb"), pair("pauseMs")]);
  }
  printTable(["Input", "Size", "CPU ms, a tenth / whole", "Ratio", "Added MB", "Longest pause, ms"], rows);
}

/** One gateway takes them all in turn, so each peak includes what the bodies before it left behind. */
async function sendWorstBodies(processes: Processes, namePart: string): Promise<void> {
  const { port, model } = options;
  const [address, pausesFile] = [`127.0.0.1:${port}`, join(scratchFolder(), "pauses")];
  const node = ["--max-old-space-size=512", "--import", new URL("support/pause-probe.mjs", import.meta.url).href];
  const gateway = ["gateway", `--port=${port}`, `--mesh-port=${port + 1}`, "--log-level=warn"];
  const pid = processes.start(process.execPath, [...node, STATOR, ...gateway], { PAUSES_FILE: pausesFile });
  const worker = ["worker", `--model=${model}`, "--served-model-name=bench", `--join=127.0.0.1:${port + 1}`];
  processes.start(process.execPath, [STATOR, ...worker, ...WORKER_FLAGS, "--log-level=error"]);
  await untilServed(`http://${address}`);
  const rows = [];
  for (const { name, send } of WORST_BODIES.filter(({ name }) => name.includes(namePart))) {
    writeFileSync(pausesFile, "");
    writeFileSync(`/proc/${pid}/clear_refs`, "5");
    const before = costsOf(pid);
    const status = await send(address).catch((error: Error) => error.message);
    // Clearing up after a body is part of its cost.
    await untilServed(`http://${address}`);
    const { cpuMs, peakMb } = costsOf(pid);
    const pauseMs = Math.max(...readFileSync(pausesFile, "utf8").split("\n").map(Number));
    rows.push([name, status, pauseMs === 0 ? "under 10" : pauseMs.toFixed(0), cpuMs - before.cpuMs, peakMb.toFixed(0)]);
    console.error(rows.at(-1)!.join("\t"));
  }
  printTable(["Body", "Status", "Longest pause, CPU ms", "CPU ms", "Peak MB"], rows);
}

const { worst } = options;
if (worst) await Processes.scope((processes) => sendWorstBodies(processes, worst === true ? "" : worst));
else await compareSizes();
