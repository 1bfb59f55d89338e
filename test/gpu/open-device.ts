import { availableParallelism } from "node:os";
import { openRunner } from "../../src/engine/onnx/open-runner.js";

/** Opens a runner, on the CPU unless `deviceSetup` is given, with a pool of at least `tokens`. */
export function openDevice({ model, deviceSetup, pageBlocks = 1 }, tokens: number, maxSequences: number) {
  return openRunner({
    model,
    deviceSetup,
    cache: { blockSize: 16, blockCount: Math.ceil(tokens / 16 / pageBlocks) * pageBlocks, pageBlocks },
    threads: Math.min(8, availableParallelism()),
    spin: false,
    maxSequences,
    sampledVocabSize: model.architecture.vocabSize - 1,
    warn: console.warn,
  });
}
