import { awakeNow, recentWaking } from "../common/awake-timer.js";
import { Backoff } from "../common/backoff.js";
import { Code, StatorError } from "../common/stator-error.js";
import { ConnectionLost } from "../rpc/generate/client.js";
import type { Logger } from "../telemetry/logger.js";
import type { Peer } from "./peer.js";
import type { WaitQueue } from "./wait-queue.js";

/** When the best this many are all full, the rest are too, and asking them would only add to the load. */
const MAX_FULL_SERVERS = 8;

export interface FailoverLimits {
  /** How many servers may die or fail under one request before it is given up. It may be what ends them. */
  maxFailovers: number;
  /** How long an accepted request waits for a server that will take it. */
  failoverTimeoutMs: number;
}

export const DEFAULT_FAILOVER_LIMITS: FailoverLimits = { maxFailovers: 3, failoverTimeoutMs: 30_000 };

/**
 * A loss counts against the request. A refusal, as from a server that is full or draining, does not. A retry is for a
 * job that has changed, so that the same server may now take it. The job itself must limit those.
 */
export type Verdict = "loss" | "refusal" | "retry" | "final";

export interface Failure {
  error: StatorError;
  verdict: Verdict;
}

export interface FailoverOptions extends FailoverLimits {
  /** What the servers are called in messages, such as "worker". */
  noun: string;
  queue: WaitQueue;
  logger: Logger;
  judge?: (error: StatorError) => Verdict;
  wake?: Wake | undefined;
}

export interface WantedModel {
  model?: string | undefined;
  allowedModels?: readonly string[] | undefined;
}

/** If the model is one that requests load, and has no worker: resolves when it has one, or rejects with the cause. */
export type Wake = (wanted: WantedModel, signal: AbortSignal | undefined) => Promise<void> | undefined;

/** Runs `step`, and again once the model has loaded if that is what it lacked. */
export async function whenAwake<Result>(
  wake: Wake | undefined,
  wanted: WantedModel,
  signal: AbortSignal,
  step: () => Result,
): Promise<Result> {
  for (;;) {
    try {
      return step();
    } catch (error) {
      const waking = isUnavailable(error) && wake?.(wanted, signal);
      if (!waking) throw error;
      await waking;
    }
  }
}

const isUnavailable = (error: unknown): boolean => error instanceof StatorError && error.code === Code.Unavailable;

export interface JobProgress {
  /** Whether the caller has part of the result. */
  readonly started: boolean;
  /** Whether another server could take the work up from here. */
  readonly resumable: boolean;
}

/** Work that any of several servers can do. */
export interface Job<Output> {
  readonly requestId?: string;
  readonly progress: JobProgress;
  /** For a job that may have its model loaded. */
  readonly requirements?: WantedModel;
  /** On `performance.now`'s clock. A wait ends then, for `place` to throw. */
  readonly deadline?: number;
  /** Replaces `failoverTimeoutMs` while it is set. */
  readonly waitLimitMs?: number | undefined;
  /** Whether a ready server could do it. */
  canUse(peer: Peer): boolean;
  /** Chooses a server whose `name` is not excluded. Undefined if there is none now; throws if no wait would help. */
  place(excluded: ReadonlySet<string>): Promise<Attempt<Output> | undefined>;
  /** Gives the error for the caller, in place of the one that ended the job. */
  fail?(error: unknown): Promise<unknown>;
  /** Called once, however the job ended. */
  end?(): void;
}

/** A job on one server. */
export interface Attempt<Output> {
  readonly peer: Peer;
  /** Throws a StatorError when the server fails. Any other error is a bug in this process, and ends the job. */
  run(): AsyncIterable<Output>;
  /** Called once, even if `run` never was. */
  end?(failure: Failure | undefined): void;
}

/** The job has passed a limit. The cause is its last server's error, if it had one. */
export class GaveUp extends StatorError {
  constructor(
    /** One job may run others, as a chat does to have its media encoded. */
    readonly job: object,
    code: Code,
    message: string,
    cause: StatorError | undefined,
  ) {
    super(code, message, { cause });
  }
}

/** Runs one job to its end, on as many servers as that takes. */
export class Failover<Output> {
  /** Servers that have failed or refused the job since it last waited. */
  readonly #excluded = new Set<string>();
  #losses = 0;
  #excusedWaking: number | undefined;
  #lastError: StatorError | undefined;
  #waitingSince: number | undefined;
  /** Room that other processes free on a server wakes no one here, so a waiting job also asks again by itself. */
  readonly #backoff = new Backoff(100, 1000);

  constructor(
    private readonly job: Job<Output>,
    private readonly options: FailoverOptions,
  ) {}

  async *run(signal: AbortSignal | undefined): AsyncGenerator<Output> {
    const { job } = this;
    try {
      for (;;) {
        const attempt = await this.#acquire(signal);
        let progressed = false;
        let failure: Failure | undefined;
        try {
          if (this.#losses > 0) await attempt.peer.confirmAlive();
          for await (const output of attempt.run()) {
            progressed = true;
            yield output;
          }
          return;
        } catch (error) {
          signal?.throwIfAborted();
          if (!(error instanceof StatorError)) throw error;
          failure = { error, verdict: this.#judge(error) };
          this.#failed(attempt.peer, failure, progressed);
        } finally {
          attempt.end?.(failure);
          if (!failure) this.options.queue.released(attempt.peer);
        }
      }
    } catch (error) {
      throw job.fail ? await job.fail(error) : error;
    } finally {
      job.end?.();
    }
  }

  /** For a job whose attempts each give one output. */
  async result(signal: AbortSignal | undefined): Promise<Output> {
    let result!: Output;
    for await (const output of this.run(signal)) result = output;
    return result;
  }

  async #acquire(signal: AbortSignal | undefined): Promise<Attempt<Output>> {
    const { noun, queue, failoverTimeoutMs } = this.options;
    const [job, excluded, cause] = [this.job, this.#excluded, this.#lastError];
    for (;;) {
      signal?.throwIfAborted();
      let waking: Promise<void> | undefined;
      try {
        const attempt = await job.place(excluded);
        if (attempt) return attempt;
        waking = this.#wake(signal);
      } catch (error) {
        waking = isUnavailable(error) ? this.#wake(signal) : undefined;
        if (!waking) throw error;
      }
      if (waking) {
        await waking;
        this.#waitingSince = undefined;
        excluded.clear();
        continue;
      }
      // A client with nothing yet is better off told now; one with half an answer is better off waiting.
      if (cause && cause.code !== Code.Unavailable && !job.progress.started) throw cause;
      this.#waitingSince ??= awakeNow();
      const limitMs = job.waitLimitMs ?? failoverTimeoutMs;
      const leftMs = this.#waitingSince + limitMs - awakeNow();
      if (leftMs <= 0) {
        const message = `no ${noun} took the request within ${limitMs} ms${cause ? `: ${cause.message}` : ""}`;
        throw new GaveUp(job, Code.Unavailable, message, cause);
      }
      const waiter = { canUse: (peer: Peer) => job.canUse(peer), excluded };
      const untilDeadlineMs = (job.deadline ?? Number.POSITIVE_INFINITY) - performance.now();
      await queue.wait(waiter, signal, Math.min(this.#backoff.nextDelayMs(), leftMs, untilDeadlineMs));
      excluded.clear();
    }
  }

  #wake(signal: AbortSignal | undefined): Promise<void> | undefined {
    return this.job.requirements && this.options.wake?.(this.job.requirements, signal);
  }

  #judge(error: StatorError): Verdict {
    const verdict = (this.options.judge ?? judgeByCode)(error);
    const waking = recentWaking();
    if (verdict !== "loss" || !(error instanceof ConnectionLost) || [undefined, this.#excusedWaking].includes(waking))
      return verdict;
    // Each pause of this process's own explains one lost connection.
    this.#excusedWaking = waking;
    return "refusal";
  }

  /** Throws the job's final error, unless another server is worth trying. */
  #failed(peer: Peer, { error, verdict }: Failure, progressed: boolean): void {
    const { noun, maxFailovers, logger } = this.options;
    if (verdict === "retry") {
      logger.info(
        { requestId: this.job.requestId, cause: error.message },
        `changing a request that ${peer.name} refused`,
      );
      return;
    }
    if (verdict === "final" || !this.job.progress.resumable) throw error;
    if (verdict === "loss" && ++this.#losses > maxFailovers) {
      const message = `the request failed on ${this.#losses} ${noun}s, past the limit of ${maxFailovers} failovers`;
      throw new GaveUp(this.job, Code.Aborted, `${message}: ${error.message}`, error);
    }
    const wasAccepted = progressed || verdict === "loss";
    if (wasAccepted) {
      this.#waitingSince = undefined;
      this.#backoff.reset();
    }
    this.#excluded.add(peer.name);
    this.#lastError = error;
    if (error.code === Code.ResourceExhausted && this.#excluded.size >= MAX_FULL_SERVERS && !this.job.progress.started)
      throw error;
    const fields = { requestId: this.job.requestId, [noun]: peer.name, cause: error.message };
    logger[wasAccepted ? "info" : "debug"](fields, `moving a request to another ${noun}`);
  }
}

export function judgeByCode(error: StatorError): Verdict {
  if (error instanceof ConnectionLost || error.code === Code.Internal) return "loss";
  return error.code === Code.Unavailable || error.code === Code.ResourceExhausted ? "refusal" : "final";
}
