// Runs the real agents against scripted workers, in namespaces of its own, and writes down what it saw for their test.
import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { enterIsolation } from "../chaos/isolate.js";
import { until } from "../chaos/until.js";
import { readyWorkers, StatorProcess } from "../support/stator-process.js";
import { type Agent, claudeCode, codex, newHome } from "./agents.js";
import type { Script } from "./scripted-worker.js";
import { WatchedGateway } from "./watched-gateway.js";

export interface Settings {
  modelFolder: string;
  blockSize: number;
  reportPath: string;
}

const MODEL = "scripted";
const CONTEXT = 32_768;

const call = (name: string, key: string, value: string) =>
  `<tool_call>\n<function=${name}>\n<parameter=${key}>\n${value}\n</parameter>\n</function>\n</tool_call>`;

/** Each agent, and how a model has it run a command. */
const RUNS: Record<string, { agent: Agent; callOf(command: string): string }> = {
  "Claude Code": { agent: claudeCode("--model", MODEL), callOf: (command) => call("Bash", "command", command) },
  "Claude Code by its default model's name": {
    agent: claudeCode(),
    callOf: (command) => call("Bash", "command", command),
  },
  Codex: { agent: codex("--model", MODEL), callOf: (command) => call("exec_command", "cmd", command) },
  "Codex by its default model's name": {
    agent: codex(),
    callOf: (command) => call("exec", "input", `text(await tools.exec_command(${JSON.stringify({ cmd: command })}));`),
  },
};

const { modelFolder, blockSize, reportPath } = enterIsolation<Settings>();
const scriptPath = join(tmpdir(), "script.json");
const gateway = await WatchedGateway.start([`--model-alias=gpt-*=${MODEL},claude-*=${MODEL}`]);

function startWorker(): StatorProcess {
  const script = fileURLToPath(new URL("scripted-worker.ts", import.meta.url));
  const sizes = [`--context-length=${CONTEXT}`, `--kv-cache-tokens=${4 * CONTEXT}`, `--block-size=${blockSize}`];
  return new StatorProcess(
    ["worker", "--engine=sim", `--model=${modelFolder}`, `--served-model-name=${MODEL}`, gateway.joinFlag, ...sizes],
    { command: [process.execPath, ...process.execArgv, script], env: { SCRIPT: scriptPath } },
  );
}

// Each run kills one.
const workers = Array.from({ length: Object.keys(RUNS).length + 1 }, startWorker);
for (const worker of workers) {
  worker.child.stdout.on("data", () => /^halted$/m.test(worker.stdout) && worker.kill("SIGKILL"));
}
await Promise.all(workers.map((worker) => worker.waitFor(/ serves /)));
await until("the workers to join", async () => (await readyWorkers(gateway)).length === workers.length);

async function converse(agent: Agent, home: string, task: string, script: Script) {
  writeFileSync(scriptPath, JSON.stringify(script));
  const startedAt = Date.now();
  const conversation = await gateway.converse(agent, home, task);
  const prompts = workers
    .flatMap(({ stdout }) => [...stdout.matchAll(/^prompt (.*)\n/gm)].map(([, json]) => JSON.parse(json)))
    .filter(({ at }) => at >= startedAt)
    .sort((a, b) => a.at - b.at);
  const files = {};
  for (const name of readdirSync(join(home, "work")).filter((name) => name.endsWith(".txt"))) {
    files[name] = readFileSync(join(home, "work", name), "utf8");
    rmSync(join(home, "work", name));
  }
  return { ...conversation, prompts, files };
}

const report = {};
for (const [name, { agent, callOf }] of Object.entries(RUNS)) {
  const home = newHome();
  const answers = [`I will write it.\n\n${callOf("echo hello > note.txt")}`, callOf("echo one'' two"), "It is done."];
  report[name] = {
    first: await converse(agent, home, "Write hello to note.txt.", { answers, haltAfter: "echo hel" }),
    second: await converse(agent, home, "Greet me in a file, please.", { answers }),
    // Each digit is a token.
    overflow: await converse(agent, home, "1234567890".repeat(CONTEXT / 8), { answers }),
  };
}
writeFileSync(reportPath, JSON.stringify(report));
process.exit(0);
