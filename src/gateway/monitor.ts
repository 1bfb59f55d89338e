import { messageOf } from "../common/stator-error.js";
import { MAX_REQUEST_ID_LENGTH } from "../request/request-limits.js";
import type { Logger } from "../telemetry/logger.js";
import type { Labels, Metric } from "../telemetry/metrics.js";
import { type Outcome, outcomeOf } from "../telemetry/outcome.js";
import { RequestStats, requestMetrics } from "../telemetry/request-stats.js";
import { NO_TOKENS, UsageLedger } from "./usage/usage-ledger.js";

const MAX_MODELS = 256;
const MAX_RECENT_REQUESTS = 100;
/** The messages of other refusals may quote the request. */
const EXPLAINED: Outcome[] = ["limited", "overloaded", "unavailable"];
const GATEWAY_COUNTS = [
  ["failovers_total", "Answers that moved to another worker.", "failovers"],
  ["losses_total", "Times that a worker died, hung or failed under a request.", "losses"],
  ["set_asides_total", "Times that a worker was set aside.", "setAsides"],
  ["queue_depth", "Requests that are waiting for a worker to have room.", "queued"],
  ["queue_wait_seconds", "The wait of those that have left the queue.", "queueWait"],
] as const;

/** Where a request went, and why. See `Route` in generate.proto. */
export interface RouteSummary {
  workerId: string;
  policy: string;
  overlapTokens: number;
  cost: number;
  prefillWorkerId?: string | undefined;
}

/** A request that has ended. It holds none of the prompt or the answer. */
export interface RequestSummary {
  requestId: string;
  /** Empty where there are no keys. */
  keyName: string;
  /** Empty if the request was refused before it found one. */
  model: string;
  /** In milliseconds since 1970. */
  endedAt: number;
  outcome: Outcome;
  durationMs: number;
  queueMs: number;
  firstTokenMs: number | undefined;
  promptTokens: number;
  cachedTokens: number;
  outputTokens: number;
  /** For a request that was embedded or reranked. */
  inputs: number | undefined;
  /** For a recording: how much of it was transcribed. */
  audioMs: number | undefined;
  /** The first worker that answered, and the last few that it moved to. */
  routes: RouteSummary[];
  /** For one that a limit or a drain turned away before it began: which. */
  refusal?: string;
}

/** What a gateway has served: counts for each model, and the latest requests. */
export class Monitor {
  readonly byModel = new Map<string, RequestStats>([["", new RequestStats()]]);
  /** Oldest first. */
  readonly recent: RequestSummary[] = [];
  readonly usage = new UsageLedger();
  /** Requests that were turned away before they began, which `byModel` does not count. */
  refusals = 0;
  readonly #openRoutes = new Map<string, readonly RouteSummary[]>();

  constructor(readonly logger: Logger) {}

  get failovers(): number {
    return [...this.byModel.values()].reduce((sum, { failovers }) => sum + failovers, 0);
  }

  get queued(): number {
    return [...this.byModel.values()].reduce((sum, { queued }) => sum + queued, 0);
  }

  /** `model` must come from a worker's card, never from a request. Past the limit, new models count under "". */
  statsOf(model: string): RequestStats {
    if (!this.byModel.has(model) && this.byModel.size <= MAX_MODELS) this.byModel.set(model, new RequestStats());
    return this.byModel.get(model) ?? this.byModel.get("")!;
  }

  /** Holds an open request's list of routes, as that grows, until `remember` has the request. */
  follow(requestId: string, routes: readonly RouteSummary[]): void {
    this.#openRoutes.set(requestId, routes);
  }

  /** `choices` is how many answers it asked for. */
  refused(request: Pick<RequestSummary, "requestId" | "keyName" | "model">, choices: number, error: unknown): void {
    const outcome = outcomeOf(error);
    this.usage.count(request.keyName, request.model, outcome, NO_TOKENS, choices);
    if (outcome !== "cancelled") this.refusals++;
    this.remember({
      ...request,
      ...NO_TOKENS,
      ...(EXPLAINED.includes(outcome) && { refusal: messageOf(error) }),
      requestId: request.requestId.slice(0, MAX_REQUEST_ID_LENGTH),
      endedAt: Date.now(),
      outcome,
      durationMs: 0,
      queueMs: 0,
      firstTokenMs: undefined,
      inputs: undefined,
      audioMs: undefined,
      routes: [],
    });
  }

  remember(summary: RequestSummary): void {
    if (this.#openRoutes.get(summary.requestId) === summary.routes) this.#openRoutes.delete(summary.requestId);
    if (this.recent.push(summary) > MAX_RECENT_REQUESTS) this.recent.shift();
  }

  /** Empty for a request that it does not know. */
  routesOf(requestId: string): readonly RouteSummary[] {
    return (
      this.#openRoutes.get(requestId) ??
      this.recent.findLast((summary) => summary.requestId === requestId)?.routes ??
      []
    );
  }

  metrics(prefix: string): Metric[] {
    const byModel = (): [Labels, RequestStats][] => [...this.byModel].map(([model, stats]) => [{ model }, stats]);
    const counts = GATEWAY_COUNTS.map(
      ([name, help, key]): Metric => ({
        name: `${prefix}_${name}`,
        help,
        read: () => byModel().map(([labels, stats]) => [labels, stats[key]]),
      }),
    );
    return [...requestMetrics(prefix, byModel), ...counts, ...this.usage.metrics(prefix)];
  }
}
