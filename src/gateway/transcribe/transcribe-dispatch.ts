import { onAbort } from "../../common/abort.js";
import { pace } from "../../common/pace.js";
import { Code, StatorError } from "../../common/stator-error.js";
import { ModelKind } from "../../gen/stator/v1/model_card_pb.js";
import type { TranscribeRequest } from "../../gen/stator/v1/transcribe_pb.js";
import { type Attempt, Failover, GaveUp, type Job, whenAwake } from "../../mesh/failover.js";
import type { Peer } from "../../mesh/peer.js";
import { checkTranscribeRequest, languageOf } from "../../request/transcribe-rules.js";
import { NO_HASHES } from "../../router/prompt.js";
import { canServe, type Requirements } from "../../router/requirements.js";
import type { Placement, WorkerPool } from "../../router/worker-pool.js";
import type { Segment, TranscribeContext } from "../../rpc/transcribe.js";
import type { EmbedParts } from "../embed/embed-dispatch.js";
import {
  CONNECT_WAIT_MS,
  checkModel,
  hasOtherWorker,
  noReadyWorker,
  poolsToTry,
  routeOf,
  soleModelOf,
} from "../pool-choice.js";
import { QueuePlace } from "../queue/queue-place.js";
import type { RequestRecord } from "../request-record.js";
import { WorkerHung } from "../watchdog/watchdog.js";
import { callToTranscribe } from "./transcribe-call.js";

/** To the router and the watchdog, a window is a prompt with a token for each position of Whisper's encoder. */
const WINDOW_TOKENS = 1500;
/** A guess at how much of a file is one window, since only its worker decodes it. True of an MP3 at 128 kbit/s. */
const WINDOW_BYTES = 480_000;

/** One request of TranscribeService, as a job for `Failover`. Another worker goes on after the last segment that came. */
export class TranscribeDispatch implements Job<Segment> {
  readonly progress = { started: false, resumable: true };
  readonly requirements: Requirements;
  readonly #place: QueuePlace;
  #stalls = 0;
  #wasPlaced = false;

  constructor(
    private request: TranscribeRequest,
    private readonly parts: EmbedParts,
    private readonly record: RequestRecord,
    private readonly context: TranscribeContext,
  ) {
    const { workerId } = request;
    const model = request.model || soleModelOf(context.caller);
    this.requirements = {
      model,
      workerId,
      allowedModels: context.caller?.models,
      input: { kind: ModelKind.TRANSCRIPTION, media: undefined },
    };
    this.#place = new QueuePlace(parts.queues, record, context.signal);
  }

  get requestId(): string {
    return this.request.requestId;
  }

  get waitLimitMs(): number | undefined {
    return this.#wasPlaced || this.record.hasQueued ? undefined : CONNECT_WAIT_MS;
  }

  get #tokenCount(): number {
    return WINDOW_TOKENS * Math.ceil(this.request.audio.length / WINDOW_BYTES);
  }

  async *run(): AsyncGenerator<Segment> {
    const { record, context } = this;
    try {
      await whenAwake(this.parts.failover.wake, this.requirements, context.signal, () => this.#prepare());
      for await (const segment of new Failover(this, this.parts.failover).run(context.signal)) {
        record.heard(segment);
        yield segment;
      }
      record.output({ tokenIds: [], finish: {} });
    } catch (error) {
      record.failed(context.signal.reason ?? error);
      throw error;
    } finally {
      this.#place.end(this.#wasPlaced ? this.#tokenCount : 0);
      record.end();
    }
  }

  canUse(worker: Peer): boolean {
    return canServe(worker, this.requirements);
  }

  /** Segments are heard apart from each other, so any pool of the model may go on with a recording. */
  async place(excluded: ReadonlySet<string>): Promise<Attempt<Segment> | undefined> {
    const tokenCount = this.#tokenCount;
    const requirements = { ...this.requirements, excluded };
    const pools = (): WorkerPool[] => poolsToTry(this.parts.catalog.pools, requirements);
    if (!this.#wasPlaced) {
      await this.#place.wait({
        requirements,
        pools: () => pools().map((pool) => [pool, requirements]),
        size: () => ({ tokens: tokenCount, bytes: this.request.audio.length }),
        outputTokens: 0,
        isBegun: false,
      });
    }
    for (const pool of pools()) {
      const placement = pool.placeByLoad({ tokenCount, hashes: () => NO_HASHES }, requirements);
      if (placement) return this.#attempt(pool, placement);
    }
    return undefined;
  }

  async fail(error: unknown): Promise<unknown> {
    const foundNone = error instanceof GaveUp && !this.#wasPlaced;
    return foundNone ? noReadyWorker(this.parts.catalog, this.request, this.requirements) : error;
  }

  #prepare(): void {
    const { card } = checkModel(this.parts.catalog, this.requirements);
    this.requirements.model = card.name;
    this.record.foundModel(card.name);
    checkTranscribeRequest(this.request);
    this.record.admit(0);
    this.request = { ...this.request, model: card.name, language: languageOf(this.request, card) };
  }

  #attempt(pool: WorkerPool, placement: Placement): Attempt<Segment> {
    const call = new AbortController();
    const { signal } = this.context;
    const stopListening = onAbort(signal, () => call.abort(signal.reason));
    this.#wasPlaced = true;
    this.#place.sent(placement.peer, this.#tokenCount);
    return {
      peer: placement.peer,
      run: () => this.#segmentsFrom(pool, placement, call),
      end: (failure) => {
        stopListening();
        call.abort();
        placement.release();
        this.#place.started();
        if (!failure || failure.verdict === "final" || failure.error.code === Code.ResourceExhausted) return;
        // If the worker named by `worker_id` is lost or leaves, any other may do the rest.
        this.requirements.workerId = undefined;
        if (failure.error instanceof WorkerHung) this.#stalls++;
        if (failure.verdict === "loss") this.record.lostWorker();
        if (failure.verdict === "loss" || this.progress.started) this.record.moved();
      },
    };
  }

  async *#segmentsFrom(pool: WorkerPool, placement: Placement, call: AbortController): AsyncGenerator<Segment> {
    const { peer } = placement;
    let route: Segment["route"] = { ...routeOf(pool, placement), ...this.record.standing };
    // Serialising the file comes next.
    await pace(this.request.audio.length / 1000);
    const traceparent = this.record.span?.traceparent ?? this.context.traceparent;
    const segments = callToTranscribe(peer, this.request, { signal: call.signal, traceparent });
    for (;;) {
      const { done, value } = await this.#watched(pool, peer, call, () => segments.next());
      if (done) return;
      this.request = { ...this.request, afterMs: value.endMs };
      this.progress.started = true;
      this.#place.started();
      this.#stalls = 0;
      yield { ...value, route };
      route = undefined;
    }
  }

  /** Each wait for a segment is a request to the watchdog, which ends the call if the worker has hung. */
  async #watched<Result>(
    pool: WorkerPool,
    worker: Peer,
    call: AbortController,
    next: () => Promise<Result>,
  ): Promise<Result> {
    const { catalog, watchdog } = this.parts;
    const report = watchdog.watch(pool, worker, {
      promptTokens: WINDOW_TOKENS,
      stalls: this.#stalls,
      received: () => 0,
      canMove: () => hasOtherWorker(catalog, this.requirements, worker),
      cancel: (reason) => call.abort(reason),
    });
    try {
      const result = await next();
      report.end("finished");
      return result;
    } catch (error) {
      report.end(call.signal.aborted ? "cancelled" : StatorError.from(error));
      throw error;
    }
  }
}
