import assert from "node:assert/strict";
import { BrokenLogits, sample } from "../../src/engine/sampling/sampler.js";
import { GREEDY, range } from "../support/sim-scheduler.js";
import { openDevice } from "./open-device.js";

const ROWS = 4;
const SEEDS = 40;
const SETTINGS = [
  {},
  { temperature: 1 },
  { temperature: 0.6, topK: 20, topP: 0.95 },
  { temperature: 1.5, topP: 0.5 },
  { temperature: 2, topK: 3000 },
  { temperature: 1.2, minP: 0.05, topP: 0.9 },
];

/** The device's picks must be those of the CPU's sampler on the same logits, and a broken row must harm no other. */
export async function checkSampling(setup) {
  const runner = await openDevice(setup, 1024, ROWS);
  const rowBlocks = runner.cache.blockCount / ROWS;
  const step = async (position, tokensOf, fieldsOf) => {
    const chunks = range(ROWS).map((sequence) => {
      const slots = range(rowBlocks, sequence * rowBlocks);
      return { sequence, position, tokens: tokensOf(sequence), slots, sampling: GREEDY, ...fieldsOf(sequence) };
    });
    const picks = await runner.step(chunks);
    for (const sequence of range(ROWS)) runner.release(sequence);
    return picks;
  };
  const first = (fieldsOf) => step(0, (row) => [300 + row], fieldsOf);
  try {
    const logits = [];
    await first(() => ({ steering: { pick: (values) => logits.push(values.slice()) } }));
    const found = { draws: 0, sameDraws: 0 };
    for (const settings of SETTINGS) {
      for (const seed of range(SEEDS)) {
        const samplingOf = (row) => ({ ...GREEDY, ...settings, seed: BigInt(seed * ROWS + row) * 0x1234567890abn });
        const picks = await first((row) => ({ sampling: samplingOf(row) }));
        found.draws += ROWS;
        found.sameDraws += picks.filter((pick, row) => pick === sample(logits[row], samplingOf(row), 1)).length;
      }
    }
    // A GPU draws in 32 bits, so a near tie may go the other way.
    assert.ok(found.sameDraws >= 0.995 * found.draws, JSON.stringify(found));

    if (setup.deviceSetup.device !== "cuda") return found;
    const well = await first(() => ({}));
    const embeddings = new Float32Array(setup.model.architecture.hiddenSize).fill(Number.NaN);
    const media = [{ offset: 1, length: 1, hash: 1n, embeddings }];
    const picks = await step(
      0,
      () => range(9, 300),
      (row) => (row === 0 ? { media } : {}),
    );
    assert.deepEqual(
      picks.map((pick) => pick instanceof BrokenLogits),
      [true, false, false, false],
    );
    assert.deepEqual(await first(() => ({})), well, "the next sequence in a broken one's page");
    return found;
  } finally {
    await runner.close();
  }
}
