import { randomInt } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { Command } from "commander";
import type { MeshStatus } from "../src/mesh/mesh-status.js";
import { median, parseCount, printTable } from "./support/command-line.js";
import { withMesh } from "./support/with-mesh.js";

/** Lets the first worker's events reach the gateway. */
const SETTLE_MS = 100;

const options = new Command("bench/prefix-pull.ts")
  .description("Times the first token of a prompt on a worker that computes it, then on one that pulls its prefix.")
  .option("--model <id or folder>", "the checkpoint", "HuggingFaceTB/SmolLM2-135M-Instruct")
  .option("--tokens <count>", "the prefix", parseCount, 1024)
  .option("--rounds <count>", "prompts behind each median", parseCount, 7)
  .parse()
  .opts<{ model: string; tokens: number; rounds: number }>();

async function timeFirstToken(
  url: string,
  prompt: number[],
  workerId: string,
  expectedCached: number,
): Promise<number> {
  const body = JSON.stringify({ prompt, max_tokens: 1, worker_id: workerId });
  const start = performance.now();
  const response = await fetch(`${url}/v1/completions`, { method: "POST", body });
  const { usage } = (await response.json()) as { usage: { prompt_tokens_details: { cached_tokens: number } } };
  const { cached_tokens: cached } = usage.prompt_tokens_details;
  if (cached !== expectedCached) throw new Error(`expected ${expectedCached} cached tokens, got ${cached}`);
  return performance.now() - start;
}

await withMesh(["--model", options.model, "--workers=2"], async (url) => {
  const { instances } = (await (await fetch(`${url}/v1/mesh`)).json()) as MeshStatus;
  const [computed, pulled] = [[], []] as [number[], number[]];
  for (let round = 0; round < options.rounds; round++) {
    const prompt = Array.from({ length: options.tokens + 1 }, () => randomInt(1000, 30_000));
    computed.push(await timeFirstToken(url, prompt, instances[round % 2]!.id, 0));
    await sleep(SETTLE_MS);
    pulled.push(await timeFirstToken(url, prompt, instances[(round + 1) % 2]!.id, options.tokens));
  }
  const times = [median(computed), median(pulled)] as const;
  printTable(
    ["Prefix", "Computed, ms", "Pulled, ms", "Times faster"],
    [[options.tokens, ...times.map((time) => time.toFixed(0)), (times[0] / times[1]).toFixed(1)]],
  );
});
