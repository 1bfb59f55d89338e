// Loaded into each worker of the chaos run, to make it go wrong while its process and its health stay well.
// On SIGUSR2 it reads what to do from a file named after its process id.
import { readFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { SimRunner } from "../../dist/engine/sim/sim-runner.js";
import { TokenWorker } from "../../dist/worker/token-worker.js";

const SLOWDOWN = 20;
let mode = "well";
process.on("SIGUSR2", () => {
  mode = readFileSync(join(tmpdir(), `sabotage-${process.pid}`), "utf8");
});

const { step } = SimRunner.prototype;
SimRunner.prototype.step = async function (chunks) {
  while (mode === "hung") await sleep(50);
  const startedAt = performance.now();
  const sampled = await step.call(this, chunks);
  if (mode === "slow") await sleep((SLOWDOWN - 1) * Math.min(performance.now() - startedAt, 100));
  return sampled;
};

const { generate } = TokenWorker.prototype;
TokenWorker.prototype.generate = async function* (start, context) {
  // No ordinary prompt begins with this special token.
  if (start.input.value.ids[0] === 13) process.kill(process.pid, "SIGKILL");
  for await (const output of generate.call(this, start, context)) {
    if (mode === "broken") throw new Error("sabotage");
    yield output;
  }
};
