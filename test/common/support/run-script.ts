import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { fileURLToPath } from "node:url";
import { onTestFinished } from "vitest";

export interface Script {
  child: ChildProcess;
  /** What it has printed so far. */
  output(): string;
  exitCode: Promise<number | null>;
}

/** Runs a TypeScript file in a process of its own, which ends with the test at the latest. */
export function runScript(script: URL, args: string[], env: NodeJS.ProcessEnv = process.env): Script {
  const child = spawn(process.execPath, ["--import", "tsx", fileURLToPath(script), ...args], {
    env,
    stdio: ["pipe", "pipe", "inherit"],
  });
  let output = "";
  child.stdout.on("data", (chunk) => {
    output += chunk;
  });
  const exitCode = once(child, "close").then(([code]) => code);
  onTestFinished(async () => {
    child.kill("SIGKILL");
    await exitCode;
  });
  return { child, output: () => output, exitCode };
}
