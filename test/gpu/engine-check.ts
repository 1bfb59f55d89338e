import assert from "node:assert/strict";
import { centred, relativeError } from "../../src/engine/onnx/gpu/self-test.js";
import { mix32 } from "../../src/engine/sampling/sampler.js";
import { Scheduler } from "../../src/engine/scheduler/scheduler.js";
import { DEFAULT_CACHE_KEY } from "../../src/kv/cache-key.js";
import { openDevice } from "./open-device.js";

const GREEDY = { temperature: 0, topK: 0, topP: 1, minP: 0, seed: 0n };
const CACHE_TOKENS = 384;
const REQUESTS = 12;
const MOST_ERROR = 0.15;
/** How far below the CPU's best a pick may be, in standard deviations of the logits. Near ties can go either way. */
const MOST_SHORTFALL = 0.3;

/** Serves staggered requests on a device, then has the CPU compute each whole text alone, and compares every token. */
export async function checkEngine(setup, model) {
  const { vocabSize, hiddenSize } = model.architecture;
  // Where pages are large, the prompts must still share whole ones and parts of others.
  const stretch = Math.max(1, setup.pageBlocks / 4);
  const noise = (seed, length) => Array.from({ length }, (_, index) => mix32(seed * 4096 + index + 1) >>> 0);
  const tokens = (seed, length) => noise(seed, length).map((bits) => bits % vocabSize);
  const embeddings = Float32Array.from(noise(99, 20 * hiddenSize), (bits) => (bits / 2 ** 32 - 0.5) / 10);
  const requests = Array.from({ length: REQUESTS }, (_, id) => ({
    tokens: [...tokens(100 + (id % 2), stretch * (40 + 30 * (id % 3))), ...tokens(id, 1 + 9 * id)],
    media: id === 5 ? [{ offset: 70, length: 20, hash: 1n, embeddings }] : undefined,
    maxTokens: 10 + ((id * 17) % 36),
    sampling: GREEDY,
    stopTokenIds: [],
    cacheKey: DEFAULT_CACHE_KEY,
  }));

  const device = await openDevice(setup, CACHE_TOKENS * (stretch > 1 ? 2 * stretch : 1), 6);
  const { answers, logits, ...seen } = await serve(device, requests).finally(() => device.close());
  assert.ok(
    seen.cachedTokens > 0 && (setup.pageBlocks > 1 ? seen.copies : seen.preemptions) > 0,
    "the load is too easy",
  );

  const cpu = await openDevice({ model }, CACHE_TOKENS * stretch, 1);
  const found = { tokens: 0, sameTokens: 0, largestShortfall: 0, logitRows: 0, largestError: 0 };
  for (const [id, request] of requests.entries()) {
    const text = [...request.tokens, ...answers[id]];
    const scorePrompt = (row, position) => {
      if (position < request.tokens.length || position === text.length) return;
      const expected = centred(row);
      const spread = Math.sqrt(expected.reduce((sum, logit) => sum + logit ** 2, 0) / expected.length);
      const shortfall = (expected[firstPeak(expected)] - expected[text[position]]) / spread;
      found.tokens++;
      if (shortfall === 0) found.sameTokens++;
      found.largestShortfall = Math.max(found.largestShortfall, shortfall);
      const actual = logits.get(`${id} ${position}`);
      if (!actual) return;
      found.logitRows++;
      found.largestError = Math.max(found.largestError, relativeError(actual, expected));
    };
    const slots = Array.from({ length: cpu.cache.blockCount }, (_, slot) => slot);
    const steering = { scoresPrompt: true, scorePrompt, pick: firstPeak };
    await cpu.step([{ sequence: id, position: 0, tokens: text, slots, media: request.media, steering }]);
    cpu.release(id);
  }
  await cpu.close();
  const report = { ...seen, ...found };
  assert.ok(found.largestError < MOST_ERROR && found.largestShortfall < MOST_SHORTFALL, JSON.stringify(report));
  return report;
}

/** A request arrives every third step. Odd ones have their logits read back, and even ones are picked on the GPU. */
async function serve(runner, requests) {
  const scheduler = new Scheduler(runner, { contextLength: 1024, maxSequences: 6, prefillChunkTokens: 90 });
  const answers = requests.map(() => []);
  const logits = new Map();
  const recorder = (id) => ({
    pick(row, position) {
      logits.set(`${id} ${position}`, centred(row));
      return firstPeak(row);
    },
  });
  let [cachedTokens, copies] = [0, 0];
  for (let step = 0; step < 3 * requests.length || !scheduler.idle; step++) {
    if (requests[step / 3]) scheduler.add(step / 3, requests[step / 3]);
    const chunks = scheduler.plan();
    for (const chunk of chunks) if (chunk.sequence % 2 === 1) chunk.steering = recorder(chunk.sequence);
    copies += chunks.filter(({ copy }) => copy).length;
    for (const output of scheduler.commit(await runner.step(chunks))) {
      answers[output.id].push(...output.tokens);
      cachedTokens += output.cachedTokens ?? 0;
    }
  }
  return { answers, logits, cachedTokens, copies, preemptions: scheduler.preemptions };
}

function firstPeak(logits) {
  return logits.indexOf(logits.reduce((most, logit) => Math.max(most, logit)));
}
