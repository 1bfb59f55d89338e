// `node keeper.js FOLDER PROGRAM ARGS…` runs a server until it gets a message or its channel closes. That happens however
// the worker ends, so even a worker that is killed leaves no server behind. It leads a process group, and ends all of it.

import { spawn } from "node:child_process";
import { rmSync } from "node:fs";

const GRACE_MS = 10_000;

function signalAll(signal: NodeJS.Signals): void {
  // Windows has no process groups, and there a child ends with its parent's job.
  if (process.platform === "win32") server.kill(signal);
  else process.kill(0, signal);
}

function end(cause: string): void {
  // A worker that is still there needs it for a restart.
  if (!process.connected) rmSync(folder!, { recursive: true, force: true });
  process.send!(cause, () => {
    signalAll("SIGKILL");
    process.exit(1);
  });
}

function stop(): void {
  process.off("SIGTERM", stop).on("SIGTERM", () => {});
  signalAll("SIGTERM");
  setTimeout(() => end("did not stop in time"), GRACE_MS);
}

const [folder, program, ...args] = process.argv.slice(2);
const server = spawn(program!, args, { stdio: ["ignore", "inherit", "inherit"] });
server.on("error", (error) => end(`cannot be run: ${error.message}`));
server.on("exit", (code, signal) => end(`ended with ${signal ?? `code ${code}`}`));
process.on("SIGTERM", stop);
process.on("message", stop).on("disconnect", stop);
if (!process.connected) stop();
