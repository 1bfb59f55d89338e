import { openSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { Command } from "commander";
import type { MeshStatus } from "../src/mesh/mesh-status.js";
import { median, parseCount, printTable } from "./support/command-line.js";
import { costsOf, Processes, scratchFolder, until, untilServed } from "./support/processes.js";
import { type TimedAnswer, timeAnswer } from "./support/timed-answer.js";
import { STATOR } from "./support/with-mesh.js";

const SHARED = { prefixes: 16, tokens: 32_000, requests: 96, clients: 4 };
/** Each server's cache holds a little over half of the prefixes. */
const CACHE_BLOCKS = 20_000;
const LOAD = { promptTokens: 1024, outputTokens: 128 };

const options = new Command("bench/launched-engine.ts")
  .description(
    "Launches two vLLMs behind a gateway. Measures routing between them, and then the cost of standing before one.",
  )
  .requiredOption("--model <name>", "a hub id or a folder, with a context of over 32,100 tokens")
  .option("--engine-command <words>", "as for a worker", "vllm serve")
  .option("--clients <counts...>", "the loads", ["1", "64", "256"])
  .option("--rounds <count>", "how often the two sides take turns", parseCount, 3)
  .option("--port <port>", "the first of four loopback ports", parseCount, 18_400)
  .parse()
  .opts<{ model: string; engineCommand: string; clients: string[]; rounds: number; port: number }>();

const { port } = options;
const randomIds = (length: number): number[] => Array.from({ length }, () => 1000 + Math.floor(Math.random() * 20_000));
const firstTokenOf = ({ firstAt, sentAt }: TimedAnswer): number => firstAt - sentAt;
const mean = (values: number[]): number => values.reduce((sum, value) => sum + value, 0) / values.length;

/** Each client sends its next request when its last has ended. */
async function closedLoop(clients: number, requests: number, ask: () => Promise<TimedAnswer>): Promise<TimedAnswer[]> {
  const answers: TimedAnswer[] = [];
  let sent = 0;
  const client = async (): Promise<void> => {
    while (sent++ < requests) answers.push(await ask());
  };
  await Promise.all(Array.from({ length: clients }, client));
  return answers;
}

async function routing(urls: Record<string, string>): Promise<void> {
  const rows: string[][] = [];
  for (const [policy, url] of Object.entries(urls)) {
    const prefixes = Array.from({ length: SHARED.prefixes }, () => randomIds(SHARED.tokens));
    const ask = (index: number): Promise<TimedAnswer> =>
      timeAnswer(url, { prompt: [...prefixes[index]!, ...randomIds(64)], max_tokens: 8, ignore_eos: true });
    let next = 0;
    await closedLoop(SHARED.clients, SHARED.prefixes, () => ask(next++));
    const answers = await closedLoop(SHARED.clients, SHARED.requests, () =>
      ask(Math.floor(Math.random() * SHARED.prefixes)),
    );
    rows.push([policy, ...[mean, median].map((of) => of(answers.map(firstTokenOf)).toFixed(0))]);
  }
  printTable(["Routing", "Mean first token, ms", "Median"], rows);
}

async function cost(sides: [direct: string, stator: string], pids: Record<string, number>): Promise<void> {
  const rows: string[][] = [];
  const cpuMs = (): number[] => Object.values(pids).map((pid) => costsOf(pid).cpuMs);
  for (const clients of options.clients.map(Number)) {
    const results = sides.map(() => ({ rates: [] as number[], p99s: [] as number[], cores: [] as number[] }));
    for (let round = -1; round < options.rounds; round++) {
      for (const [side, url] of sides.entries()) {
        const [startedAt, before] = [performance.now(), cpuMs()];
        const fields = { max_tokens: LOAD.outputTokens, ignore_eos: true };
        const answers = await closedLoop(clients, Math.max(2 * clients, 4), () =>
          timeAnswer(url, { ...fields, prompt: randomIds(LOAD.promptTokens) }),
        );
        const ms = performance.now() - startedAt;
        // The first round warms both sides up.
        if (round < 0) continue;
        const firsts = answers.map(firstTokenOf).sort((a, b) => a - b);
        results[side]!.rates.push((1000 * answers.length * LOAD.outputTokens) / ms);
        results[side]!.p99s.push(firsts[Math.floor(0.99 * firsts.length)]!);
        results[side]!.cores = cpuMs().map((after, at) => (after - before[at]!) / ms);
      }
    }
    const [rates, p99s] = [results.map((each) => median(each.rates)), results.map((each) => median(each.p99s))];
    const both = (values: number[]): string => values.map((value) => value.toFixed(0)).join(" / ");
    const cores = results[1]!.cores.map((share) => share.toFixed(2)).join(" / ");
    rows.push([String(clients), both(rates), (rates[1]! / rates[0]!).toFixed(3), both(p99s), cores]);
  }
  const header = [
    "Clients",
    "Tokens a second: direct / Stator",
    "Kept",
    "p99 first token, ms",
    `Cores: ${Object.keys(pids).join(" / ")}`,
  ];
  printTable(header, rows);
}

await Processes.scope(async (processes) => {
  const logPath = join(scratchFolder(), "up.log");
  const [kv, inTurn] = [port, port + 2].map((each) => `http://127.0.0.1:${each}`) as [string, string];
  const engineArgs = `--served-model-name bench --num-gpu-blocks-override ${CACHE_BLOCKS}`;
  const launch = [
    "--engine=vllm",
    "--launch",
    `--engine-command=${options.engineCommand}`,
    `--engine-args=${engineArgs}`,
  ];
  const flags = [`--model=${options.model}`, ...launch, "--workers=2", `--port=${port}`, `--mesh-port=${port + 1}`];
  const up = processes.start(process.execPath, [STATOR, "up", ...flags], {}, openSync(logPath, "a"));
  const readyAt = async (url: string): Promise<MeshStatus["instances"]> =>
    ((await (await fetch(`${url}/v1/mesh`)).json()) as MeshStatus).instances.filter(({ state }) => state === "ready");
  await Promise.race([
    until("the servers' start", async () => (await readyAt(kv)).length === 2),
    processes.failureOf(up),
  ]).catch((cause) => {
    throw new Error(readFileSync(logPath, "utf8").slice(-4000), { cause });
  });
  const joining = [`--join=127.0.0.1:${port + 1}`, `--port=${port + 2}`, `--mesh-port=${port + 3}`];
  const second = processes.start(process.execPath, [
    STATOR,
    "gateway",
    ...joining,
    "--router=round-robin",
    "--log-level=warn",
  ]);
  await until("the second gateway's start", async () => (await readyAt(inTurn)).length === 2);
  await untilServed(inTurn);
  await routing({ kv, "round-robin": inTurn });

  await processes.stop(second);
  const [leaving, staying] = await readyAt(kv);
  process.kill(leaving!.pid, "SIGTERM");
  const servers = [...readFileSync(logPath, "utf8").matchAll(/starting vLLM url="(\S+)"/g)].map(([, url]) => url!);
  const isUp = (url: string): Promise<boolean> =>
    fetch(`${url}/health`).then(
      ({ ok }) => ok,
      () => false,
    );
  await until("one server's end", async () => (await Promise.all(servers.map(isUp))).filter(Boolean).length === 1);
  await cost([(await isUp(servers[0]!)) ? servers[0]! : servers[1]!, kv], { gateway: up, worker: staying!.pid });
  await processes.stop(up);
});
