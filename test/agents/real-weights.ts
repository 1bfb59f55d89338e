// Runs a real agent twice against real weights, kills a worker in the middle of its first answer, and prints each request.
//   npx tsx test/agents/real-weights.ts claude|codex [MODEL]
// It needs Linux, root, iproute2, the agent on PATH or in .tools/bin, and a build in dist/.
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pause } from "../../src/common/abort.js";
import { prepareOnnxModel } from "../../src/worker/engines/onnx.js";
import { enterIsolation, runIsolated } from "../chaos/isolate.js";
import { until } from "../chaos/until.js";
import { readyWorkers, StatorProcess } from "../support/stator-process.js";
import { claudeCode, codex, newHome } from "./agents.js";
import { WatchedGateway } from "./watched-gateway.js";

const LIMIT_MS = 1_800_000;
const METRICS_PORTS = [8003, 8004];
const KILL_AFTER_TOKENS = 10;
const TASKS = ["hello", "goodbye"].map((word) => `Use your shell tool to run this command: echo ${word} > note.txt`);

/** Their prompts are cut down to fit a small model's context. */
const AGENTS = {
  claude: () => claudeCode("--bare", "--tools=Bash", "--model=small"),
  codex(home: string) {
    const path = join(home, "instructions.md");
    writeFileSync(path, "You are a coding agent. Run shell commands with exec_command.\n");
    const cuts = ['web_search="disabled"', "features.multi_agent=false", "features.goals=false"];
    cuts.push("include_permissions_instructions=false", "skills.include_instructions=false");
    return codex("--model=small", ...[...cuts, `model_instructions_file="${path}"`].flatMap((cut) => ["-c", cut]));
  },
};

/** It goes by the workers' counts, since a client of the Messages API sees nothing of a call until it is whole. */
async function killWhenAnswering(workers: StatorProcess[]): Promise<void> {
  for (;;) {
    for (const [index, port] of METRICS_PORTS.entries()) {
      const metrics = await (await fetch(`http://127.0.0.1:${port}/metrics`)).text();
      const tokens = Number(/^stator_worker_output_tokens_total\S* (\d+)/m.exec(metrics)?.[1]);
      if (tokens >= KILL_AFTER_TOKENS) return void workers[index].kill("SIGKILL");
    }
    await pause(100);
  }
}

async function run({ name, model }: { name: string; model: string }): Promise<void> {
  const gateway = await WatchedGateway.start();
  gateway.process.child.stderr.pipe(process.stderr);
  // Only one computes at a time, so each may have every core.
  const flags = [`--model=${model}`, "--served-model-name=small", "--kv-cache-tokens=4096", gateway.joinFlag];
  const workers = METRICS_PORTS.map((port) => new StatorProcess(["worker", ...flags, `--metrics-port=${port}`]));
  await Promise.all(workers.map((worker) => worker.waitFor(/ serves /, LIMIT_MS)));
  await until("the workers to join", async () => (await readyWorkers(gateway)).length === workers.length);

  const home = newHome();
  const note = join(home, "work", "note.txt");
  void killWhenAnswering(workers);
  for (const task of TASKS) {
    const { exchanges, ...result } = await gateway.converse(AGENTS[name](home), home, task);
    console.log({ task, ...result, note: existsSync(note) ? readFileSync(note, "utf8") : undefined });
    const counts = ["promptTokens", "cachedTokens", "outputTokens", "firstTokenMs", "durationMs", "longestSilenceMs"];
    console.table(exchanges, ["path", "status", ...counts]);
    rmSync(note, { force: true });
  }
}

if (process.pid === 1) {
  await run(enterIsolation());
  process.exit(0);
}
const [name, model = "HuggingFaceTB/SmolLM2-1.7B-Instruct"] = process.argv.slice(2);
if (!Object.hasOwn(AGENTS, name)) throw new Error(`the agent must be claude or codex, got ${name}`);
// Now, since there is no way out of the namespace.
await prepareOnnxModel({ model, precision: "q8" }, () => {});
process.exit(await runIsolated(new URL(import.meta.url), { name, model }, LIMIT_MS));
