// Usage: open-model.ts MODEL. Prints each progress report, then the checkpoint, as lines of JSON.
import { openCheckpoint } from "../../../../src/model/checkpoint.js";

const print = (value: unknown): void => console.log(JSON.stringify(value));
print(await openCheckpoint(process.argv[2]!, { weights: true, onProgress: print }));
