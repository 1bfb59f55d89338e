import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";

const TIMEOUT_MS = 30 * 60_000;
const MAX_OUTPUT_BYTES = 2 ** 26;

/** A llama.cpp build, and the model for it to run. */
export interface Peer {
  binFolder: string;
  gguf: string;
  threads: number;
}

export interface Workload {
  batch: number;
  /** Prompt tokens of each sequence. */
  context: number;
  decodeSteps: number;
}

/** Tokens per second, summed over the batch. */
export interface Speeds {
  prefill: number;
  decode: number;
}

export async function peerSpeeds(peer: Peer, { batch, context, decodeSteps }: Workload): Promise<Speeds> {
  const output = await runTool(peer, "llama-batched-bench", {
    "--ctx-size": batch * (context + decodeSteps),
    "-npp": context,
    "-ntg": decodeSteps,
    "-npl": batch,
    "--output-format": "jsonl",
  });
  const result = JSON.parse(find(output, /^(\{.*"speed_tg".*\})/m));
  return { prefill: result.speed_pp, decode: result.speed_tg };
}

export async function peerPerplexity(peer: Peer, textPath: string, window: number, windows: number): Promise<number> {
  const flags = { "--file": textPath, "--ctx-size": window, "--batch-size": window, "--chunks": windows };
  return Number(
    find(await runTool(peer, "llama-perplexity", flags, ["--no-escape"]), /Final estimate: PPL = ([\d.]+)/),
  );
}

async function runTool(
  { binFolder, gguf, threads }: Peer,
  tool: string,
  flags: Record<string, string | number>,
  switches: readonly string[] = [],
): Promise<string> {
  const all = { "--model": gguf, "--threads": threads, "--threads-batch": threads, ...flags };
  const args = [...Object.entries(all).flat().map(String), ...switches];
  const limits = { timeout: TIMEOUT_MS, maxBuffer: MAX_OUTPUT_BYTES };
  const { stdout, stderr } = await promisify(execFile)(join(binFolder, tool), args, limits);
  return `${stdout}\n${stderr}`;
}

function find(output: string, pattern: RegExp): string {
  const match = pattern.exec(output);
  if (!match) throw new Error(`llama.cpp printed nothing like ${pattern}:\n${output.slice(-2000)}`);
  return match[1]!;
}
