// Usage: lock-user.ts LOCK hold | lock-user.ts LOCK count FILE TIMES
import { readSync, writeSync } from "node:fs";
import { readFile, writeFile } from "node:fs/promises";
import { withFileLock } from "../../../src/common/file-lock.js";

const [lock = "", mode, counter = "", times] = process.argv.slice(2);

if (mode === "hold") {
  await withFileLock(lock, async () => {
    writeSync(1, "held\n");
    // Blocks the event loop until standard input closes.
    readSync(0, Buffer.alloc(1));
  });
} else {
  const increment = async (): Promise<void> => writeFile(counter, `${Number(await readFile(counter, "utf8")) + 1}`);
  await Promise.all(Array.from({ length: Number(times) }, () => withFileLock(lock, increment)));
}
