import { StatorError } from "../common/stator-error.js";
import { Priority, type Route, type Start } from "../gen/stator/v1/generate_pb.js";
import { type Flow, priorityName } from "../request/flow.js";
import { MESH_PEER } from "../rpc/admission.js";
import type { RouteInit } from "../rpc/embed/rows.js";
import type { OutputInit, RequestContext } from "../rpc/generate/types.js";
import type { Segment } from "../rpc/transcribe.js";
import { failureOf, type Outcome, outcomeOf } from "../telemetry/outcome.js";
import { RequestTimer } from "../telemetry/request-stats.js";
import { type Span, tracing } from "../telemetry/tracing.js";
import { logUnexpected } from "../telemetry/unexpected.js";
import type { Monitor, RouteSummary } from "./monitor.js";
import { RequestUsage } from "./usage/request-usage.js";
import { computedTokensOf } from "./usage/usage-ledger.js";

const MAX_ROUTES = 8;

export type RecordedStart = Pick<Start, "requestId" | "traceparent"> &
  Partial<Pick<Start, "resume" | "priority" | "tenant">>;

/** What becomes of one request, on whatever workers. At its end it is a line in the log, and counts in the metrics. */
export class RequestRecord {
  readonly span: Span | undefined;
  readonly flow: Flow;
  readonly #timer: RequestTimer;
  readonly #usage: RequestUsage;
  /** The longest of each, for a request that waits in several parts. */
  readonly #queue = { queueMs: 0, queueDepth: 0 };
  readonly #routes: RouteSummary[] = [];
  #model = "";
  /** One that neither finishes nor fails was abandoned by its reader. */
  #outcome: Outcome = "cancelled";
  #error: StatorError | undefined;

  constructor(
    private readonly monitor: Monitor,
    private readonly start: RecordedStart,
    context: Omit<RequestContext, "signal"> = {},
  ) {
    this.flow = (context.caller ?? MESH_PEER).flowOf(start);
    this.#usage = new RequestUsage(context);
    this.#timer = new RequestTimer(monitor.statsOf(""));
    this.span = tracing.tracer?.start("request", start.traceparent, { "stator.request_id": start.requestId });
  }

  /** What each of its routes says of its priority and its wait. */
  get standing(): Pick<Route, "priority" | "queueMs" | "queueDepth"> {
    const { priority } = this.flow;
    return { priority: priority === Priority.DEFAULT ? Priority.UNSPECIFIED : priority, ...this.#queue };
  }

  get hasQueued(): boolean {
    return this.#queue.queueDepth > 0;
  }

  /** So far. */
  get computedTokens(): number {
    return this.#usage.wasSent ? computedTokensOf(this.#timer) : 0;
  }

  foundModel(name: string): void {
    this.#model = name;
    this.#timer.stats = this.monitor.statsOf(name);
  }

  /** `tokenCount` includes what a resumed answer had made, and is 0 where only the worker has tokens. */
  prepared(tokenCount: number): void {
    this.#timer.promptTokens = Math.max(tokenCount - (this.start.resume?.tokenIds.length ?? 0), 0);
  }

  /** Throws if its key is at its limit of tokens. `promptTokens` may be an estimate. */
  admit(promptTokens: number): void {
    this.#usage.begin(promptTokens);
  }

  /** It has joined a queue, as one of `depth`. Returns what to call when it leaves. */
  queued(depth: number): () => void {
    const [{ stats }, queue, joinedAt] = [this.#timer, this.#queue, performance.now()];
    const span = this.span?.child("queue", { "stator.queue_depth": depth });
    queue.queueDepth = Math.max(queue.queueDepth, depth);
    stats.queued++;
    return () => {
      const ms = performance.now() - joinedAt;
      queue.queueMs = Math.max(queue.queueMs, Math.round(ms));
      stats.queued--;
      stats.queueWait.observe(ms / 1000);
      span?.end();
    };
  }

  sent(): void {
    this.#usage.wasSent = true;
  }

  output({ tokenIds, text, cachedTokens, route, finish }: OutputInit): void {
    // An output of a worker that gives no token ids counts as one token.
    this.#timer.output(tokenIds?.length ?? (text ? 1 : 0), cachedTokens);
    if (route) this.#addRoute(route);
    if (!finish) return;
    this.#outcome = "ok";
    this.#usage.reported = finish.usage;
    this.#timer.learnPromptTokens(finish.usage?.promptTokens ?? 0);
  }

  /** The whole result of a request to embed or rerank. */
  computed(inputs: number, promptTokens: number, routes: readonly RouteInit[]): void {
    this.#outcome = "ok";
    this.#timer.computed(inputs, promptTokens);
    for (const route of routes) this.#addRoute(route);
  }

  /** One part of such a request, which counts even if the rest is given up. */
  computedPart(promptTokens: number): void {
    this.#usage.hasResult = true;
    this.#timer.learnPromptTokens(this.#timer.promptTokens + promptTokens);
  }

  /** One segment of a recording. */
  heard({ tokenIds, startMs, endMs, route }: Segment): void {
    this.output({ tokenIds, route });
    this.#timer.heard(endMs - startMs);
  }

  lostWorker(): void {
    this.#timer.stats.losses++;
  }

  moved(): void {
    this.#timer.stats.failovers++;
  }

  failed(error: unknown): void {
    logUnexpected(this.monitor.logger, error, { requestId: this.start.requestId });
    this.#error = StatorError.from(error);
    this.#outcome = outcomeOf(error);
  }

  end(): void {
    const [model, outcome, routes] = [this.#model, this.#outcome, this.#routes];
    const durationMs = Math.round(this.#timer.end(outcome));
    const { inputs, audioMs } = this.#timer;
    // The cached tokens of a resumed answer are its client's word, which is taken only as far as the router agrees.
    const mostCached = this.start.resume ? (routes[0]?.overlapTokens ?? 0) : Infinity;
    const { promptTokens, cachedTokens, outputTokens } = this.#usage.settle(outcome, this.#timer, mostCached);
    const [keyName, priority, { queueMs }] = [this.flow.tenant, priorityName(this.flow.priority), this.#queue];
    this.monitor.usage.count(keyName, model, outcome, { promptTokens, cachedTokens, outputTokens });
    const firstTokenMs = this.#timer.firstTokenMs && Math.round(this.#timer.firstTokenMs);
    const { requestId } = this.start;
    const facts = {
      requestId,
      keyName,
      model,
      promptTokens,
      cachedTokens,
      outputTokens,
      inputs,
      audioMs,
      queueMs,
      firstTokenMs,
      durationMs,
    };
    this.monitor.remember(Object.assign({ outcome, routes, endedAt: Date.now() }, facts));
    const context = {
      priority,
      worker: routes.at(-1)?.workerId,
      traceId: this.span?.traceparent.slice(3, 35),
      ...this.#cause(),
    };
    this.monitor.logger[outcome === "error" ? "warn" : "info"](Object.assign(facts, context), `request ${outcome}`);
    this.span?.set({
      "gen_ai.request.model": model,
      "gen_ai.usage.input_tokens": promptTokens,
      "gen_ai.usage.output_tokens": outputTokens,
      "stator.cached_tokens": cachedTokens,
      "stator.key_name": keyName || undefined,
      "stator.priority": priority,
      "stator.inputs": inputs,
      "stator.audio_ms": audioMs,
    });
    this.span?.end(failureOf(outcome));
  }

  #addRoute({ workerId = "", policy = "", overlapTokens = 0, cost = 0, prefillWorkerId }: RouteInit): void {
    const summary = { workerId, policy, overlapTokens, cost, prefillWorkerId: prefillWorkerId || undefined };
    if (this.#routes.length === 0) this.monitor.follow(this.start.requestId, this.#routes);
    if (this.#routes.push(summary) > MAX_ROUTES) this.#routes.splice(1, 1);
  }

  /** The message about bad input quotes that input, so only its field is logged. */
  #cause(): { field?: string | undefined; cause?: string } {
    if (!this.#error || this.#outcome === "cancelled") return {};
    return this.#outcome === "invalid" ? { field: this.#error.field } : { cause: this.#error.message };
  }
}
