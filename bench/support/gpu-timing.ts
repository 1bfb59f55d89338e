import { randomInt } from "node:crypto";
import type { ModelRunner } from "../../src/engine/model-runner.js";
import { Scheduler } from "../../src/engine/scheduler/scheduler.js";
import { DEFAULT_CACHE_KEY } from "../../src/kv/cache-key.js";

const GREEDY = { temperature: 0, topK: 0, topP: 1, minP: 0, seed: 0n };

export interface Workload {
  batch: number;
  context: number;
  /** Decoding steps. */
  steps: number;
}

export interface Timing {
  prefillTokens: number;
  prefillSeconds: number;
  decodeTokens: number;
  decodeSeconds: number;
}

/** Times the scheduler and a runner together on new random prompts, greedily. */
export async function timeRunner(
  runner: ModelRunner,
  { batch, context, steps }: Workload,
  { vocabSize, prefillChunkTokens }: { vocabSize: number; prefillChunkTokens: number },
): Promise<Timing> {
  const scheduler = new Scheduler(runner, { contextLength: Infinity, maxSequences: batch, prefillChunkTokens });
  const prompts = Array.from({ length: batch }, () => Array.from({ length: context }, () => randomInt(vocabSize)));
  const ask = (maxTokens: number): void => {
    for (const [id, tokens] of prompts.entries()) {
      scheduler.add(id, { tokens, maxTokens, sampling: GREEDY, stopTokenIds: [], cacheKey: DEFAULT_CACHE_KEY });
    }
  };
  const step = async (): Promise<number> => scheduler.commit(await runner.step(scheduler.plan())).length;

  let start = performance.now();
  ask(1);
  while (!scheduler.idle) await step();
  const prefill = { prefillTokens: scheduler.computedPromptTokens, prefillSeconds: (performance.now() - start) / 1000 };

  // Asked again, the prompts come from the prefix cache. The clock starts once all of them are decoding.
  ask(Infinity);
  while (scheduler.load.waiting + scheduler.load.prefillTokens > 0) await step();
  start = performance.now();
  let decodeTokens = 0;
  for (let index = 0; index < steps; index++) decodeTokens += await step();
  const decodeSeconds = (performance.now() - start) / 1000;
  for (const id of prompts.keys()) scheduler.cancel(id);
  return { ...prefill, decodeTokens, decodeSeconds };
}
