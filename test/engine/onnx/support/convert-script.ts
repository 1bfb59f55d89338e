// Converts the folder in the first argument. Prints "built" if it did the work, then the fingerprint.
// With "hang" as the second argument it prints "midway" and stops there until it is killed.
import { writeSync } from "node:fs";
import { convertCheckpoint } from "../../../../src/engine/onnx/convert/convert.js";

const [directory, mode] = process.argv.slice(2);
const { fingerprint } = await convertCheckpoint(
  { name: "tiny", directory: directory!, revision: undefined },
  {
    precision: "f32",
    onProgress({ done, total }) {
      if (done === total) writeSync(1, "built\n");
      if (mode !== "hang" || done < total / 2) return;
      writeSync(1, "midway\n");
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 120_000);
    },
  },
);
writeSync(1, `${fingerprint}\n`);
