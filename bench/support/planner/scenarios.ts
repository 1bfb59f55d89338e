import { DEFAULT_SIM_TIMING, type SimTiming } from "../../../src/engine/sim/sim-runner.js";
import type { Setting } from "./simulate.js";
import { type Day, SHAPES } from "./workloads.js";

export interface Scenario extends Day, Setting {
  isSplit?: boolean;
}

const slower = (times: number): SimTiming => {
  const { stepMs, prefillTokenMs, decodeSequenceMs, contextTokenMs } = DEFAULT_SIM_TIMING;
  return {
    stepMs: stepMs * times,
    prefillTokenMs: prefillTokenMs * times,
    decodeSequenceMs: decodeSequenceMs * times,
    contextTokenMs: contextTokenMs * times,
  };
};

/** A large model on a GPU: the simulated engine at a quarter of its speed. */
export const BASE: Scenario = {
  shape: SHAPES.office,
  bursts: { perHour: 1, most: 2, riseMs: 20_000 },
  peakRate: 12,
  promptTokens: 1400,
  outputTokens: 220,
  engine: { timing: slower(4), slots: 64, chunkTokens: 2048, cacheTokens: 400_000 },
  startUpMs: 60_000,
  firstTokenMs: 4000,
  interTokenMs: 100,
};

export const FAST_ENGINE = { ...BASE.engine, timing: DEFAULT_SIM_TIMING, cacheTokens: 1_000_000 };

const CPU_TIMING = { stepMs: 40, prefillTokenMs: 3, decodeSequenceMs: 8, contextTokenMs: 0.004 };

export const SCENARIOS: Record<string, Scenario> = {
  "office day": BASE,
  "evening peak": { ...BASE, shape: SHAPES.evening },
  "sine wave": { ...BASE, shape: SHAPES.sine },
  "tenfold steps": { ...BASE, shape: SHAPES.steps },
  "no bursts": { ...BASE, bursts: { ...BASE.bursts, perHour: 0 } },
  "sudden 3x bursts": { ...BASE, bursts: { perHour: 1, most: 3, riseMs: 1 } },
  "10 s start-up": { ...BASE, startUpMs: 10_000 },
  "5 min start-up": { ...BASE, startUpMs: 300_000 },
  "fast engine": { ...BASE, engine: FAST_ENGINE, peakRate: 40, firstTokenMs: 1000, interTokenMs: 30 },
  "CPU engine": {
    ...BASE,
    engine: { timing: CPU_TIMING, slots: 8, chunkTokens: 128, cacheTokens: 16_384 },
    peakRate: 2,
    promptTokens: 250,
    outputTokens: 100,
    startUpMs: 15_000,
    firstTokenMs: 10_000,
    interTokenMs: 250,
  },
  "long answers, small cache": {
    ...BASE,
    engine: { ...BASE.engine, cacheTokens: 50_000 },
    peakRate: 5,
    promptTokens: 400,
    outputTokens: 800,
  },
  "prefill and decode": { ...BASE, isSplit: true, interTokenMs: 60 },
};
