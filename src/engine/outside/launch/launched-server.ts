import { type ChildProcess, fork } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { pause } from "../../../common/abort.js";
import { Backoff } from "../../../common/backoff.js";
import { Code, StatorError } from "../../../common/stator-error.js";
import type { Logger } from "../../../telemetry/logger.js";

const KEEPER = fileURLToPath(new URL("keeper.js", import.meta.url));
/** A server that lived this long was not crash-looping. */
const STABLE_MS = 60_000;
/** How much of its log goes into the error for a server that cannot start. */
const QUOTED_LINES = 6;
const MAX_LINE_LENGTH = 1000;

export interface ServerCommand {
  /** The program and its arguments. */
  words: readonly string[];
  /** Its scratch folder, to be removed if this process ends first. */
  folder: string;
  variables?: Record<string, string> | undefined;
}

/** An engine's own server, as a child: logged, restarted when it ends, and never left behind. */
export class LaunchedServer {
  /** Aborts if it ends before it has ever served, which a restart would not mend. */
  readonly failure: AbortSignal;
  /** Its owner sets this. */
  hasServed = false;
  readonly #failure = new AbortController();
  readonly #closing = new AbortController();
  readonly #running: Promise<void>;
  #keeper: ChildProcess | undefined;

  constructor(
    private readonly name: string,
    private readonly command: ServerCommand,
    private readonly logger: Logger,
  ) {
    this.failure = this.#failure.signal;
    this.#running = this.#keepRunning().catch((error) => this.#failure.abort(error));
  }

  /** Resolves when all of its processes have ended. */
  async close(): Promise<void> {
    this.#closing.abort();
    this.#keeper?.send("stop", () => {});
    await this.#running;
  }

  async #keepRunning(): Promise<void> {
    const { signal } = this.#closing;
    const backoff = new Backoff(250, 30_000);
    while (!signal.aborted) {
      const startedAt = performance.now();
      const { cause, lines } = await this.#runOnce();
      if (signal.aborted) return;
      if (!this.hasServed)
        throw new StatorError(
          Code.FailedPrecondition,
          `${cause} before it was ready. Its log ends: ${lines.join(" | ")}`,
        );
      if (performance.now() - startedAt > STABLE_MS) backoff.reset();
      const delayMs = Math.round(backoff.nextDelayMs());
      this.logger.warn({ cause }, `restarting ${this.name} in ${delayMs} ms`);
      await pause(delayMs, signal);
    }
  }

  /** Gives how it ended, and the last lines of its log. */
  async #runOnce(): Promise<{ cause: string; lines: string[] }> {
    const { words, folder, variables } = this.command;
    // In a group of its own, a Ctrl-C does not reach it, so it outlasts the worker's drain.
    const detached = process.platform !== "win32";
    const keeper = fork(KEEPER, [folder, ...words], {
      env: { ...process.env, ...variables },
      execArgv: [],
      silent: true,
      detached,
    });
    this.#keeper = keeper;
    const lines: string[] = [];
    for (const input of [keeper.stderr!, keeper.stdout!]) {
      createInterface({ input }).on("line", (whole) => {
        const line = whole.trim().slice(0, MAX_LINE_LENGTH);
        if (line === "") return;
        this.logger.info({}, `${this.name}: ${line}`);
        if (lines.push(line) > QUOTED_LINES) lines.shift();
      });
    }
    let ending = "was killed";
    keeper.on("message", (message) => {
      ending = String(message);
    });
    // A keeper that was itself killed has ended nothing.
    if (detached) keeper.once("exit", () => killGroup(keeper.pid!));
    await once(keeper, "close");
    return { cause: `${this.name} ${ending}`, lines };
  }
}

function killGroup(leader: number): void {
  try {
    process.kill(-leader, "SIGKILL");
  } catch {
    // None of it is left.
  }
}
