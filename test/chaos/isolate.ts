import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

/**
 * Runs a script as the first process of new network, mount and PID namespaces, and gives its exit code. However the
 * script ends, the kernel then ends all that it started and removes its network, so there is nothing to clean up.
 */
export async function runIsolated(script: URL, settings: object, limitMs: number): Promise<number> {
  const scratch = mkdtempSync(join(tmpdir(), "stator-chaos-"));
  const namespaces = ["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"];
  const command = [process.execPath, "--import", import.meta.resolve("tsx"), fileURLToPath(script)];
  const child = spawn("unshare", [...namespaces, ...command, JSON.stringify(settings)], {
    env: { ...process.env, HF_HUB_OFFLINE: "1", TMPDIR: scratch },
    stdio: ["pipe", "inherit", "inherit"],
    detached: true,
  });
  const stop = (reason: string): void => {
    console.error(`Stopping: ${reason}`);
    child.kill("SIGKILL");
  };
  const signals = ["SIGINT", "SIGTERM", "SIGHUP"];
  for (const signal of signals) process.on(signal, stop);
  const timer = setTimeout(stop, limitMs, `the run passed its limit of ${limitMs / 1000} s`);
  const [code] = await once(child, "exit");
  clearTimeout(timer);
  for (const signal of signals) process.off(signal, stop);
  rmSync(scratch, { recursive: true, force: true, maxRetries: 10 });
  return code ?? 1;
}

/** The script's side: gives its settings, and makes it exit if its launcher is killed outright. */
export function enterIsolation<Settings>(): Settings {
  if (process.pid !== 1) throw new Error("this script changes the network, so it runs only through run.ts");
  process.stdin.on("close", () => process.exit(1)).resume();
  return JSON.parse(process.argv[2]);
}
