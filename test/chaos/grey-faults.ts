// Faults in which no process simply dies: a worker goes wrong, a gateway pauses, or a client does its worst.
import { execFile } from "node:child_process";
import { writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { pause } from "../../src/common/abort.js";
import { collect, events, postJson } from "../support/requests.js";
import { WORST_BODIES } from "../support/worst-bodies.js";
import type { Member } from "./cluster.js";
import { type Fault, movesFrom, type Outcome, type Stage, untilBusy } from "./stage.js";
import { until } from "./until.js";

const PAUSE_MS = 8000;
const PAUSED_STREAMS = 8;
/** sabotage.mjs kills a worker whose prompt begins with it. */
const POISON_TOKEN = 13;
const SHORT_RUN_BODIES = 8;

function sabotage({ process: { child } }: Member, mode: "well" | "hung" | "slow" | "broken"): void {
  writeFileSync(join(tmpdir(), `sabotage-${child.pid}`), mode);
  child.kill("SIGUSR2");
}

async function spoilWorker(stage: Stage, mode: "hung" | "slow" | "broken", reason: string): Promise<Outcome> {
  const { cluster, load, random, lingerMs } = stage;
  const worker = random.pick(cluster.workers);
  const { id } = worker.process;
  await untilBusy(worker, load);
  const since = load.moves.length;
  sabotage(worker, mode);
  const isAside = (view): boolean => view.some((status) => status.id === id && status.setAside?.reason === reason);
  const isAsideEverywhere = async (): Promise<boolean> => (await cluster.views()).every(isAside);
  await until(`${worker.host.name} to be set aside`, isAsideEverywhere, 500).catch(async (error) => {
    const seen = (await cluster.views()).map((view) => view.find((status) => status.id === id));
    const summaries = seen.map((status) => ({ setAside: status?.setAside, stats: status?.stats }));
    throw new Error(`${error.message}; the gateways see ${JSON.stringify(summaries)}`);
  });
  await load.flowing();
  await pause(lingerMs);
  sabotage(worker, "well");
  return { victim: worker.host.name, failovers: movesFrom(load, id, since) };
}

/** Plain HTTP clients cannot go to another gateway, so for them the pause must be a delay and nothing else. */
async function pauseGateway({ cluster, load, random, oracle }: Stage): Promise<Outcome> {
  const gateway = random.pick(cluster.gateways);
  const address = cluster.publicAddress(gateway);
  const blame = async (): Promise<string> =>
    String((await (await fetch(`http://${address}/metrics`)).text()).match(/^stator_losses_total.*/gm));
  const blameBefore = await blame();
  const prompts = Array.from({ length: PAUSED_STREAMS }, () => [random.integer(100, 10_000), 100]);
  const body = { max_tokens: 100, temperature: 0, stream: true };
  const responses = await Promise.all(
    prompts.map((prompt) => postJson(`http://${address}/v1/completions`, { ...body, prompt })),
  );
  const since = load.moves.length;
  gateway.process.child.kill("SIGSTOP");
  await pause(PAUSE_MS);
  gateway.process.child.kill("SIGCONT");
  for (const [index, prompt] of prompts.entries()) {
    const chunks = await collect(events(responses[index]));
    const text = chunks.map((chunk) => chunk.choices?.[0].text ?? JSON.stringify(chunk)).join("");
    const expected = oracle.answer({ prompt, maxTokens: body.max_tokens, seed: undefined, stop: [] }).text;
    if (text !== expected) throw new Error(`an answer through the pause was ${JSON.stringify(text)}`);
  }
  if ((await blame()) !== blameBefore) throw new Error(`${gateway.host.name} blamed a worker for its own pause`);
  return { victim: gateway.host.name, failovers: movesFrom(load, address, since) };
}

async function sendPoison({ cluster, load, random, round }: Stage): Promise<Outcome> {
  const gateway = random.pick(cluster.gateways);
  const since = load.moves.length;
  for (let attempt = 0; attempt < 2; attempt++) {
    const url = `http://${cluster.publicAddress(gateway)}/v1/completions`;
    const { error } = await (await postJson(url, { prompt: [POISON_TOKEN, round] })).json();
    if (error?.code !== "too_many_failovers") throw new Error(`the request got ${JSON.stringify(error)}`);
  }
  const dead = cluster.workers.filter(({ process }) => process.child.signalCode !== null);
  if (dead.length !== 2) throw new Error(`the request ended ${dead.length} workers`);
  const ids = dead.map(({ process }) => process.id);
  await Promise.all(dead.map((worker) => worker.start()));
  const failovers = ids.reduce((sum, id) => sum + movesFrom(load, id, since), 0);
  return { victim: dead.map(({ host }) => host.name).join(" and "), failovers };
}

/** The rounds of a full run send each body once between them. */
async function sendWorstBodies({ cluster, random, round, rounds }: Stage): Promise<Outcome> {
  const gateway = random.pick(cluster.gateways);
  const all = [...WORST_BODIES.keys()];
  const indexes =
    rounds === 1 ? random.shuffled(all).slice(0, SHORT_RUN_BODIES) : all.filter((index) => index % rounds === round);
  const script = fileURLToPath(new URL("send-worst-bodies.ts", import.meta.url));
  const args = [...process.execArgv, script, cluster.publicAddress(gateway), ...indexes.map(String)];
  await promisify(execFile)(process.execPath, args);
  return { victim: `${gateway.host.name}, ${indexes.length} bodies`, failovers: 0 };
}

export const GREY_FAULTS: readonly Fault[] = [
  { name: "worker hung", seconds: 20, inflict: (stage) => spoilWorker(stage, "hung", "hung") },
  { name: "worker slowed", seconds: 28, inflict: (stage) => spoilWorker(stage, "slow", "slow") },
  { name: "worker broken", seconds: 5, inflict: (stage) => spoilWorker(stage, "broken", "failing") },
  { name: "gateway paused", seconds: 10, inflict: pauseGateway },
  { name: "request that kills", seconds: 5, inflict: sendPoison },
  { name: "worst bodies", seconds: 15, inflict: sendWorstBodies },
];
