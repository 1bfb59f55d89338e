import { Code, StatorError } from "../common/stator-error.js";
import type { Answer } from "../gateway/answer.js";
import type { Need } from "../request/features.js";
import type { Eligibility } from "../router/worker-pool.js";
import { ConnectionLost } from "../rpc/generate/client.js";

/** When the best this many are all full, the rest are too, and asking them would only add to the load. */
const MAX_FULL_WORKERS = 8;

export interface FailoverLimits {
  /** How many workers may die or fail under one request before it is given up. It may be what ends them. */
  maxFailovers: number;
  /** How long an accepted request waits for a worker that will take it. */
  failoverTimeoutMs: number;
}

export const DEFAULT_FAILOVER_LIMITS: FailoverLimits = { maxFailovers: 3, failoverTimeoutMs: 30_000 };

/** Workers that have died or failed under one request, in whatever pool. */
export interface Toll {
  losses: number;
}

/** Decides, for one request, whether a failure is worth another worker. Each method throws the request's final error. */
export class Failover implements Eligibility {
  /** Workers that have failed or refused the request since it last waited. */
  readonly excluded = new Set<string>();
  /** A pin gives way when its worker is lost or leaves, since an answer matters more than where it runs. */
  only: string | undefined;
  #lastError: StatorError | undefined;
  #stalledSince: number | undefined;

  constructor(
    private readonly answer: Pick<Answer, "started" | "resumable" | "pinnedWorkerId" | "needs">,
    private readonly toll: Toll,
    private readonly limits: FailoverLimits,
  ) {
    this.only = answer.pinnedWorkerId || undefined;
  }

  get needs(): readonly Need[] {
    return this.answer.needs;
  }

  /** `progressed` is whether this worker gave any output first. */
  workerFailed(workerId: string, error: StatorError, progressed: boolean): void {
    // A worker that is full or draining has come to no harm, so it does not count against the request.
    const isLoss = error instanceof ConnectionLost || error.code === Code.Internal;
    const isRefusal = error.code === Code.Unavailable || error.code === Code.ResourceExhausted;
    if (!(isLoss || isRefusal) || !this.answer.resumable) throw error;
    if (isLoss && ++this.toll.losses > this.limits.maxFailovers) {
      const message = `the request failed on ${this.toll.losses} workers, past the limit of ${this.limits.maxFailovers} failovers: ${error.message}`;
      throw new StatorError(Code.Aborted, message, { cause: error });
    }
    if (progressed || isLoss) this.#stalledSince = undefined;
    this.excluded.add(workerId);
    if (error.code !== Code.ResourceExhausted) this.only = undefined;
    else if (this.excluded.size >= MAX_FULL_WORKERS && !this.answer.started) throw error;
    this.#lastError = error;
  }

  /** For when no worker is left to try. */
  checkWorthWaiting(): void {
    const error = this.#lastError;
    // A client with nothing yet is better off told now; one with half an answer is better off waiting.
    if (error && error.code !== Code.Unavailable && !this.answer.started) throw error;
    this.#stalledSince ??= performance.now();
    if (performance.now() - this.#stalledSince > this.limits.failoverTimeoutMs) {
      const cause = error ? `: ${error.message}` : "";
      throw new StatorError(
        Code.Unavailable,
        `no worker took the request within ${this.limits.failoverTimeoutMs} ms${cause}`,
      );
    }
  }
}
