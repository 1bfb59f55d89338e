// Loaded into a process with --import. It adds a line to the file that PAUSES_FILE names for each long turn of the
// event loop, in milliseconds of the main thread's own CPU time, which other programs on the machine do not lengthen.
import { appendFileSync, readFileSync } from "node:fs";
import { isMainThread } from "node:worker_threads";

const LEAST_MS = 10;

const cpuMs = () => Number.parseInt(readFileSync("/proc/thread-self/schedstat", "utf8"), 10) / 1e6;

if (isMainThread) {
  let last = cpuMs();
  setInterval(() => {
    const now = cpuMs();
    if (now - last > LEAST_MS) appendFileSync(process.env.PAUSES_FILE, `${now - last}\n`);
    last = now;
  }, 2).unref();
}
