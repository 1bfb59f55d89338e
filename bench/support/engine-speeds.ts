import { randomInt } from "node:crypto";
import type { ConvertedModel } from "../../src/engine/onnx/convert/convert.js";
import { OnnxRunner } from "../../src/engine/onnx/cpu/onnx-runner.js";
import { Scheduler } from "../../src/engine/scheduler/scheduler.js";
import { DEFAULT_CACHE_KEY } from "../../src/kv/cache-key.js";
import type { Speeds, Workload } from "./llama-cpp.js";

const BLOCK_SIZE = 16;
const MAX_SEQUENCES = 16;
/** Usual chat settings. The peer's benchmark feeds random tokens and samples nothing. */
const SAMPLING = { temperature: 0.6, topK: 20, topP: 0.95, minP: 0, seed: 1n };

export interface EngineSetup {
  model: ConvertedModel;
  threads: number;
  cacheTokens: number;
  prefillChunkTokens: number;
}

/** Loads the model afresh, as the peer does, and times the scheduler, the runner and the sampler together. */
export async function engineSpeeds(setup: EngineSetup, { batch, context, decodeSteps }: Workload): Promise<Speeds> {
  const { model, threads, cacheTokens, prefillChunkTokens } = setup;
  const { vocabSize } = model.architecture;
  const runner = new OnnxRunner({
    model,
    cache: { blockSize: BLOCK_SIZE, blockCount: Math.ceil(cacheTokens / BLOCK_SIZE) },
    threads,
    spin: true,
    maxSequences: MAX_SEQUENCES,
    sampledVocabSize: vocabSize,
  });
  const contextLength = Math.min(model.architecture.contextLength, cacheTokens);
  const scheduler = new Scheduler(runner, { contextLength, maxSequences: MAX_SEQUENCES, prefillChunkTokens });
  let nextId = 0;
  const randomPrompt = (length: number): number[] => Array.from({ length }, () => randomInt(vocabSize));
  const add = (tokens: number[], maxTokens: number): void =>
    scheduler.add(nextId++, { tokens, maxTokens, sampling: SAMPLING, stopTokenIds: [], cacheKey: DEFAULT_CACHE_KEY });
  const step = async (): Promise<number> => scheduler.commit(await runner.step(scheduler.plan())).length;
  const drain = async (): Promise<void> => {
    while (!scheduler.idle) await step();
  };

  try {
    // The peer warms up on 16 tokens too.
    add(randomPrompt(16), 8);
    await drain();

    const prompts = Array.from({ length: batch }, () => randomPrompt(context));
    const prefillSeconds = await time(async () => {
      for (const prompt of prompts) add(prompt, 1);
      await drain();
    });

    // Asked again, the prompts come from the prefix cache. The clock starts once all of them are decoding.
    for (const prompt of prompts) add(prompt, decodeSteps + batch + 1);
    while (scheduler.load.waiting + scheduler.load.prefillTokens > 0) await step();
    let decoded = 0;
    const decodeSeconds = await time(async () => {
      for (let index = 0; index < decodeSteps; index++) decoded += await step();
    });
    if (decoded !== batch * decodeSteps) throw new Error(`expected ${batch * decodeSteps} tokens, got ${decoded}`);
    return { prefill: (batch * context) / prefillSeconds, decode: decoded / decodeSeconds };
  } finally {
    await runner.close();
  }
}

async function time(work: () => Promise<void>): Promise<number> {
  const start = performance.now();
  await work();
  return (performance.now() - start) / 1000;
}
