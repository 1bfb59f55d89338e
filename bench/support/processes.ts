import { type ChildProcess, execFileSync, type StdioOptions, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

const START_TIMEOUT_MS = 300_000;

/** Something that answers OpenAI requests, and the process whose costs are measured. */
export interface Server {
  url: string;
  pid: number;
}

export class Processes {
  readonly #children: ChildProcess[] = [];

  /** Runs `work`, and then ends whatever it started. */
  static async scope<Result>(work: (processes: Processes) => Promise<Result>): Promise<Result> {
    const processes = new Processes();
    try {
      return await work(processes);
    } finally {
      const running = processes.#children.filter((child) => child.exitCode === null && child.signalCode === null);
      await Promise.all(running.map((child) => child.kill("SIGKILL") && once(child, "exit")));
    }
  }

  start(command: string, args: readonly string[], env: Record<string, string> = {}, stderr?: number): number {
    const stdio: StdioOptions = ["ignore", "ignore", stderr ?? "inherit"];
    const child = spawn(command, args, { env: { ...process.env, ...env }, stdio });
    this.#children.push(child);
    return child.pid!;
  }

  /** Lets a server end its own children and free what it holds. */
  async stop(pid: number): Promise<void> {
    const child = this.#children.find((each) => each.pid === pid)!;
    if (child.kill("SIGTERM")) await once(child, "exit");
  }

  /** Rejects if the process ends without being told to. */
  failureOf(pid: number): Promise<never> {
    const child = this.#children.find((each) => each.pid === pid)!;
    return new Promise((_, reject) => {
      child.once(
        "exit",
        (code) => child.killed || reject(new Error(`${child.spawnargs.join(" ")} ended with ${code}`)),
      );
    });
  }
}

/**
 * Runs this script again in namespaces of its own, and exits with it. There the network is loopback alone, every port
 * is free, and the kernel ends what is left. Download models first.
 */
export function isolate(): void {
  if (process.pid === 1) {
    execFileSync("ip", ["link", "set", "lo", "up"]);
    process.env.HF_HUB_OFFLINE = "1";
    return;
  }
  const asRoot = process.getuid?.() === 0 ? [] : ["--map-root-user"];
  const namespaces = [...asRoot, "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"];
  const command = [process.execPath, ...process.execArgv, ...process.argv.slice(1)];
  const { status, error } = spawnSync("unshare", [...namespaces, ...command], { stdio: "inherit" });
  if (error) throw new Error(`this benchmark needs Linux and unshare: ${error.message}`);
  process.exit(status ?? 1);
}

let scratch: string | undefined;

/** It is removed when this process exits. */
export function scratchFolder(): string {
  if (!scratch) process.once("exit", () => rmSync(scratch!, { recursive: true, force: true }));
  scratch ??= mkdtempSync(join(tmpdir(), "stator-bench-"));
  return scratch;
}

export async function until(what: string, holds: () => Promise<boolean>): Promise<void> {
  const deadline = performance.now() + START_TIMEOUT_MS;
  while (!(await holds().catch(() => false))) {
    if (performance.now() > deadline) throw new Error(`${what} did not happen within ${START_TIMEOUT_MS} ms`);
    await sleep(50);
  }
}

/** Waits for the first answer of the model "bench". */
export function untilServed(url: string): Promise<void> {
  const body = JSON.stringify({ model: "bench", prompt: "Hi", max_tokens: 1 });
  const request = { method: "POST", headers: { "content-type": "application/json" }, body };
  return until(`an answer from ${url}`, async () => (await fetch(`${url}/v1/completions`, request)).ok);
}

/** CPU time is that of all its threads, in user and kernel mode. */
export function costsOf(pid: number): { cpuMs: number; residentMb: number; peakMb: number } {
  const status = readFileSync(`/proc/${pid}/status`, "utf8");
  const megabytes = (name: string): number => Number(new RegExp(`${name}:\\s+(\\d+)`).exec(status)![1]) / 1024;
  const [user, system] = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ")[1]!.split(" ").slice(11, 13);
  return { cpuMs: 10 * (Number(user) + Number(system)), residentMb: megabytes("VmRSS"), peakMb: megabytes("VmHWM") };
}

/** Of the processes whose command line matches. A page that several map counts once. */
export function bytesOf(command: RegExp): number {
  const read = (pid: string, file: string): string => {
    try {
      return readFileSync(`/proc/${pid}/${file}`, "utf8");
    } catch {
      // It has just ended.
      return "";
    }
  };
  const pids = readdirSync("/proc").filter((name) => /^\d+$/.test(name) && command.test(read(name, "cmdline")));
  return pids.reduce((sum, pid) => sum + 1024 * Number(/^Pss:\s+(\d+)/m.exec(read(pid, "smaps_rollup"))?.[1] ?? 0), 0);
}
