import { type ChildProcess, fork } from "node:child_process";
import { setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { onAbort, pause, settlesWithin } from "../common/abort.js";
import { Backoff } from "../common/backoff.js";
import { Code, StatorError } from "../common/stator-error.js";
import { type Logger, logging } from "../telemetry/logger.js";
import { HEARTBEAT_MS, Heartbeat } from "./heartbeat.js";
import { exitNow, onStopSignal } from "./stop-signals.js";

const ENTRY = fileURLToPath(new URL("../cli/main.js", import.meta.url));
/** Marks a process as a supervisor's child, since other process managers open a message channel too. */
const CHILD_VARIABLE = "STATOR_SUPERVISED";
/** A child that lived this long was not crash-looping. */
const STABLE_MS = 30_000;
/** Time for a worker to hand its KV blocks to a peer after the drain deadline. */
const EXIT_TIMEOUT_MS = 15_000;

type ChildMessage = { kind: "alive" } | { kind: "started" } | { kind: "failed"; message: string };

interface Failure {
  cause: string;
  signal?: NodeJS.Signals | null;
}

/** One command, through all of its restarts. */
export interface Child {
  /** Resolves when it has first started. If it fails before that, a restart would not help, so both of these reject. */
  started: Promise<void>;
  ended: Promise<void>;
  /** Of its present process. */
  pid: number | undefined;
  /** Why its last restart failed, until one succeeds. */
  failure: string | undefined;
  onFork: ((process: ChildProcess) => void) | undefined;
  /** Drains it for good, and kills it if it overstays. */
  stop(drainTimeoutMs: number): Promise<void>;
}

/** Runs `stator` commands as child processes, and restarts those that crash or freeze. */
export class Supervisor {
  readonly #children = new Set<ChildProcess>();
  readonly #stopping = new AbortController();
  readonly #runs = new Set<Child>();

  constructor(
    private readonly environment: NodeJS.ProcessEnv,
    private readonly logger: Logger,
  ) {
    setMaxListeners(0, this.#stopping.signal);
  }

  /** `onFork` gets each of its processes, for messages of the caller's own. */
  run(args: readonly string[], variables: NodeJS.ProcessEnv = {}, onFork?: (process: ChildProcess) => void): Child {
    const stopping = new AbortController();
    const stopListening = onAbort(this.#stopping.signal, () => stopping.abort());
    const stop = async (drainTimeoutMs: number): Promise<void> => {
      stopping.abort();
      const current = (): ChildProcess | undefined => [...this.#children].find(({ pid }) => pid === child.pid);
      // Not a signal: a Ctrl-C reaches the children too, and a second signal would end them without a drain.
      current()?.send({ drainTimeoutMs, isInfoMuted: logging.isInfoMuted }, () => {});
      if (!(await settlesWithin(child.ended, drainTimeoutMs + EXIT_TIMEOUT_MS))) current()?.kill("SIGKILL");
      await child.ended.catch(() => undefined);
    };
    const child = { pid: undefined, failure: undefined, stop, onFork } as Child;
    child.started = new Promise((resolve, reject) => {
      child.ended = this.#keepRunning(child, args, variables, stopping.signal, resolve).finally(() => {
        stopListening();
        this.#runs.delete(child);
      });
      child.ended.catch(reject);
    });
    this.#runs.add(child);
    return child;
  }

  hasChild(pid: number): boolean {
    return [...this.#children].some((child) => child.pid === pid);
  }

  /** Kills a child, which is then restarted. False if it is not a child, or was killed already. */
  replace(pid: number, reason: string): boolean {
    const child = [...this.#children].find((each) => each.pid === pid);
    if (!child || child.killed) return false;
    this.logger.warn({ cause: reason }, `replacing the process with pid ${pid}`);
    // No other signal reaches a process that is stopped or whose event loop is blocked.
    return child.kill("SIGKILL");
  }

  /** Resolves when every child that was started has ended for good. */
  async ended(): Promise<void> {
    await Promise.allSettled([...this.#runs].map(({ ended }) => ended));
  }

  /** Restarts nothing from now on. */
  stopRestarting(): void {
    this.#stopping.abort();
  }

  /** Drains the children, and kills those that overstay. */
  async stop(drainTimeoutMs: number): Promise<void> {
    this.stopRestarting();
    await Promise.all([...this.#runs].map((child) => child.stop(drainTimeoutMs)));
  }

  async #keepRunning(
    child: Child,
    args: readonly string[],
    variables: NodeJS.ProcessEnv,
    signal: AbortSignal,
    onStarted: () => void,
  ): Promise<void> {
    const backoff = new Backoff(250, 30_000);
    let hasStarted = false;
    while (!signal.aborted) {
      const forkedAt = performance.now();
      let isUp = false;
      const failure = await this.#runOnce(child, args, variables, () => {
        if (hasStarted) this.logger.info({}, `a ${args[0]} has restarted`);
        hasStarted = isUp = true;
        child.failure = undefined;
        onStarted();
      });
      // A clean exit is a drain, which an operator asked for.
      if (failure === undefined || signal.aborted) return;
      // A hang-up ends a child only in the moment before Node has run its first lines.
      if (!hasStarted && failure.signal !== "SIGHUP") throw new StatorError(Code.FailedPrecondition, failure.cause);
      if (!isUp && hasStarted) child.failure = failure.cause;
      if (performance.now() - forkedAt > STABLE_MS) backoff.reset();
      const delayMs = Math.round(backoff.nextDelayMs());
      this.logger.warn({ cause: failure.cause }, `restarting a ${args[0]} in ${delayMs} ms`);
      await pause(delayMs, signal);
    }
  }

  /** Resolves to why the child failed, if it did. */
  #runOnce(
    run: Child,
    args: readonly string[],
    variables: NodeJS.ProcessEnv,
    onStarted: () => void,
  ): Promise<Failure | undefined> {
    const env = { ...this.environment, ...variables, [CHILD_VARIABLE]: "1" };
    const child = fork(ENTRY, args, { env, stdio: ["ignore", "inherit", "inherit", "ipc"] });
    this.#children.add(child);
    run.pid = child.pid;
    run.onFork?.(child);
    let reported: string | undefined;
    const heartbeat = new Heartbeat((silenceMs) => {
      reported ??= `the ${args[0]} is frozen: it has been silent for ${Math.round(silenceMs / 1000)} s`;
      this.replace(child.pid!, reported);
    });
    child.on("message", (message: ChildMessage) => {
      heartbeat.heard();
      if (message.kind === "failed") reported = message.message;
      if (message.kind !== "started") return;
      heartbeat.serving();
      onStarted();
    });
    return new Promise<Failure | undefined>((resolve) => {
      child.once("error", (error) => resolve({ cause: error.message }));
      child.once("close", (code, signal) => {
        const cause = reported ?? `the ${args[0]} with pid ${child.pid} ended with ${signal ?? `code ${code}`}`;
        resolve(code === 0 ? undefined : { cause, signal });
      });
    }).finally(() => {
      heartbeat.stop();
      this.#children.delete(child);
    });
  }
}

/** The child's side. Its methods do nothing in a process that no supervisor started. */
export const supervised = {
  get active(): boolean {
    return process.env[CHILD_VARIABLE] === "1" && process.send !== undefined;
  },

  tell(message: ChildMessage): Promise<unknown> {
    return new Promise((resolve) => (this.active ? process.send!(message, resolve) : resolve(undefined)));
  },

  /** Shows that the event loop turns. Each beat waits for the last, so none pile up for a paused supervisor. */
  async sendHeartbeats(): Promise<void> {
    while (this.active && process.connected) {
      await this.tell({ kind: "alive" });
      await sleep(HEARTBEAT_MS, undefined, { ref: false });
    }
  },
};

/** Calls `drain` on a stop signal, or when the supervisor asks. A child ends at once if its supervisor has ended. */
export function onDrainRequest(drain: (timeoutMs?: number) => unknown): void {
  onStopSignal(() => drain());
  if (!supervised.active) return;
  process.on(
    "message",
    ({ drainTimeoutMs, isInfoMuted = false }: { drainTimeoutMs?: number; isInfoMuted?: boolean }) => {
      if (drainTimeoutMs === undefined) return;
      logging.isInfoMuted ||= isInfoMuted;
      drain(drainTimeoutMs);
    },
  );
  process.once("disconnect", () => exitNow());
  if (!process.connected) exitNow();
}
