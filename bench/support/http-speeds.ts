// A server's tokens a second, as a client of /v1/completions sees them.
import { randomInt } from "node:crypto";
import { request } from "undici";

/** Tokenizers keep their special tokens near the two ends of the vocabulary. */
const MARGIN = 1000;
export const GREEDY = { temperature: 0 };
/** From its generation_config.json. */
export const QWEN3_SAMPLING = { temperature: 0.6, top_p: 0.95, top_k: 20 };

export interface Cell {
  context: number;
  batch: number;
}

export function randomPrompts({ context, batch }: Cell, vocabSize: number): number[][] {
  const prompt = (): number[] => Array.from({ length: context }, () => randomInt(MARGIN, vocabSize - MARGIN));
  return Array.from({ length: batch }, prompt);
}

/** From sending new prompts, all at once, until each has its one token. */
export async function timePrefill(url: string, prompts: readonly number[][]): Promise<number> {
  const bodies = prompts.map((prompt) => bodyOf(prompt, 1, GREEDY));
  const startedAt = performance.now();
  const answers = await Promise.all(bodies.map((body) => complete(url, body, 1)));
  const seconds = (Math.max(...answers.map(({ lastAt }) => lastAt)) - startedAt) / 1000;
  return prompts.flat().length / seconds;
}

/** The sum of the streams' speeds, each from its first token to its last. The prompts should be cached. */
export async function timeDecoding(
  url: string,
  prompts: readonly number[][],
  steps: number,
  sampling: object,
): Promise<number> {
  const bodies = prompts.map((prompt) => bodyOf(prompt, steps, sampling));
  const answers = await Promise.all(bodies.map((body) => complete(url, body, steps)));
  return answers.reduce((sum, { firstAt, lastAt }) => sum + (1000 * (steps - 1)) / (lastAt - firstAt), 0);
}

function bodyOf(prompt: readonly number[], tokens: number, sampling: object): string {
  const stream = { stream: true, stream_options: { include_usage: true } };
  return JSON.stringify({ model: "bench", prompt, max_tokens: tokens, ignore_eos: true, ...stream, ...sampling });
}

/** Reads the stream only when it has ended, so that the client is not what is measured. */
async function complete(url: string, body: string, tokens: number): Promise<{ firstAt: number; lastAt: number }> {
  const headers = { "content-type": "application/json" };
  const response = await request(`${url}/v1/completions`, { method: "POST", headers, body });
  const chunks: Buffer[] = [];
  let firstAt: number | undefined;
  for await (const chunk of response.body) {
    if (firstAt === undefined && chunk.includes('"text"')) firstAt = performance.now();
    chunks.push(chunk);
  }
  const lastAt = performance.now();
  const end = Buffer.concat(chunks).subarray(-1000).toString();
  if (Number(/"completion_tokens": ?(\d+)/.exec(end)?.[1]) === tokens) return { firstAt: firstAt!, lastAt };
  throw new Error(`expected ${tokens} tokens from ${url}, got ${end}`);
}
