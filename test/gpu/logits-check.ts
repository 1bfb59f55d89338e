import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { centred, relativeError } from "../../src/engine/onnx/gpu/self-test.js";
import { GREEDY, range } from "../support/sim-scheduler.js";
import { openDevice } from "./open-device.js";

const SCRIPT = fileURLToPath(new URL("reference_logits.py", import.meta.url));
/** The text is computed as two chunks of a prompt, and then a token at a time, into a third page. */
const [FIRST_CHUNK, PROMPT, LENGTH] = [300, 500, 540];
const MOST_ERROR = 0.01;

/** Compares every position's logits with those of `transformers` in f32, as RMS error over RMS value. */
export async function checkLogits(setup, folder: string, python: string) {
  const { buffer, byteOffset } = execFileSync(python, [SCRIPT, folder, String(LENGTH)], { maxBuffer: 2 ** 30 });
  const { vocabSize } = setup.model.architecture;
  const tokens = [...new Int32Array(buffer, byteOffset, LENGTH)];
  const expected = new Float32Array(buffer, byteOffset + 4 * LENGTH, LENGTH * vocabSize);
  const errors = [];
  const compare = (row, position) =>
    errors.push(
      relativeError(centred(row), centred(expected.subarray((position - 1) * vocabSize).slice(0, row.length))),
    );

  const runner = await openDevice(setup, 1024, 1);
  const ends = [FIRST_CHUNK, ...range(LENGTH - PROMPT + 1, PROMPT)];
  for (const [index, end] of ends.entries()) {
    const position = ends[index - 1] ?? 0;
    const steering = { scoresPrompt: true, scorePrompt: compare, pick: compare };
    const slots = range(runner.cache.blockCount);
    await runner.step([
      { sequence: 0, position, tokens: tokens.slice(position, end), slots, sampling: GREEDY, steering },
    ]);
  }
  await runner.close();
  const rms = (list) => Math.sqrt(list.reduce((sum, error) => sum + error ** 2, 0) / list.length);
  const found = {
    logitRows: errors.length,
    promptError: rms(errors.slice(0, PROMPT)),
    decodingError: rms(errors.slice(PROMPT)),
    largestRowError: Math.max(...errors),
  };
  assert.ok(errors.length === LENGTH && rms(errors) < MOST_ERROR, JSON.stringify(found));
  return found;
}
