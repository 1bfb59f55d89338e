import { type ChildProcess, spawn } from "node:child_process";
import { fileURLToPath } from "node:url";
import { Notifier } from "../../src/common/notifier.js";

export const MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct";
export const VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct";
export const SPEECH_MODEL = "openai/whisper-tiny";
export const STATOR = fileURLToPath(new URL("../../dist/cli/main.js", import.meta.url));

const running = new Set<StatorProcess>();

/** The built `stator` command, as a user runs it. */
export class StatorProcess {
  readonly child: ChildProcess;
  readonly exited: Promise<{ code: number | null; signal: string | null }>;
  stdout = "";
  /** Standard output and standard error together. */
  output = "";
  readonly #changes = new Notifier();
  #ended = false;

  /** `command` replaces `node dist/cli/main.js`. */
  constructor(args: string[], options: { env?: object; command?: string[]; cwd?: string; detached?: boolean } = {}) {
    const [program, ...first] = options.command ?? [process.execPath, STATOR];
    const inherited = Object.entries(process.env).filter(([name]) => !/^(CONSUL_|DYN_)/.test(name));
    const env = { ...Object.fromEntries(inherited), ...options.env };
    this.child = spawn(program, [...first, ...args], { env, cwd: options.cwd, detached: options.detached });
    running.add(this);
    this.child.stdout.setEncoding("utf8").on("data", (text) => {
      this.stdout += text;
      this.#append(text);
    });
    this.child.stderr.setEncoding("utf8").on("data", (text) => this.#append(text));
    this.exited = new Promise((resolve) => {
      this.child.once("close", (code, signal) => {
        running.delete(this);
        this.#ended = true;
        this.#changes.notify();
        resolve({ code, signal });
      });
    });
  }

  get pid(): number {
    return this.child.pid;
  }

  async waitFor(pattern: RegExp, timeoutMs = 100_000): Promise<RegExpExecArray> {
    await this.#changes.until(() => pattern.test(this.output) || this.#ended, { timeoutMs });
    const match = pattern.exec(this.output);
    if (!match) throw new Error(`${pattern} never appeared in:\n${this.output}`);
    return match;
  }

  kill(signal: NodeJS.Signals = "SIGKILL") {
    this.child.kill(signal);
    return this.exited;
  }

  #append(text: string) {
    this.output += text;
    this.#changes.notify();
  }
}

/** Call it in `afterEach` or `afterAll`. */
export async function killAll() {
  await Promise.all([...running].map((stator) => stator.kill()));
}

/** Runs a command to its end. */
export async function runStator(args: string[], options: { env?: object; command?: string[]; input?: string } = {}) {
  const stator = new StatorProcess(args, options);
  stator.child.stdin.end(options.input);
  const { code } = await stator.exited;
  return { code, stdout: stator.stdout, output: stator.output };
}

async function listening(stator: StatorProcess) {
  const [, id, address, meshAddress] = await stator.waitFor(/(\S+) is listening url="http:\/\/(\S+)" mesh="(\S+)"/);
  return Object.assign(stator, { id, address, url: `http://${address}`, meshAddress });
}

/** A later flag wins, so `args` can replace the ports. */
export function spawnGateway(args: string[] = [], options = {}) {
  return listening(new StatorProcess(["gateway", "--port=0", "--mesh-port=0", ...args], options));
}

export function spawnRouter(args: string[] = [], options = {}) {
  return listening(new StatorProcess(["router", "--port=0", "--mesh-port=0", ...args], options));
}

export async function spawnWorker(args: string[], options = {}) {
  const stator = new StatorProcess(["worker", "--model", MODEL, "--threads=1", ...args], options);
  const [, id, address] = await stator.waitFor(/(\S+) serves .* address="(\S+)"/);
  return Object.assign(stator, { id, address });
}

export async function spawnUp(args: string[] = [], options = {}) {
  const stator = new StatorProcess(["up", "--model", MODEL, "--port=0", "--mesh-port=0", ...args], options);
  await stator.waitFor(/Ctrl-C stops it/);
  return listening(stator);
}

export async function meshOf(gateway: { url: string }) {
  return (await fetch(`${gateway.url}/v1/mesh`)).json();
}

/** The instances that a gateway can send requests to. */
export async function readyWorkers(gateway: { url: string }) {
  return (await meshOf(gateway)).instances.filter(({ state }) => state === "ready");
}

export function isAlive(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch {
    return false;
  }
}
