import { create } from "@bufbuild/protobuf";
import { onAbort, withAbortScope } from "../../common/abort.js";
import { Code, messageOf, quote, StatorError } from "../../common/stator-error.js";
import type { EngineRequest, Handoff, KvTicket } from "../../engine/engine.js";
import { type Start, StartSchema } from "../../gen/stator/v1/generate_pb.js";
import { KvTransferService, type PrefillRequest } from "../../gen/stator/v1/kv_transfer_pb.js";
import { adaptedFingerprint, cacheKeyFromWire, cacheKeyToWire } from "../../kv/cache-key.js";
import type { ActiveRequests } from "../../rpc/active-requests.js";
import type { ClientSecurity } from "../../rpc/grpc-channel.js";
import { bind, type ServiceBinding } from "../../rpc/service-binding.js";
import { traceHeaders, traceparentOf } from "../../rpc/trace-header.js";
import type { Logger } from "../../telemetry/logger.js";
import { tracing } from "../../telemetry/tracing.js";
import { toEngineRequest } from "../engine-request.js";
import type { LoadedModel } from "../engines/definition.js";
import { dialSource, type FetchedPrefix, PREFILL_TIMEOUT_MS } from "./kv-receiver.js";

const NOTHING_FETCHED: FetchedPrefix = { computedTokens: 0, release() {} };

/** Both sides of remote prefill for engines that move KV between themselves. Workers only pass the ticket on. */
export class KvTickets {
  readonly binding: ServiceBinding = bind(KvTransferService, {
    prefill: (request, { signal, requestHeader }) => {
      const span = tracing.tracer?.start("prefill", traceparentOf(requestHeader));
      return this.#prefill(request, signal).finally(() => span?.end());
    },
    pull() {
      throw new StatorError(Code.Unimplemented, "this worker's engine sends its KV itself: call Prefill");
    },
  });
  readonly stats = { remotePrefills: 0, failedPulls: 0 };
  #prefills = 0;

  constructor(
    private readonly model: LoadedModel,
    private readonly handoff: Handoff,
    private readonly worker: { requests: ActiveRequests; maxQueue: number; security: ClientSecurity; logger: Logger },
  ) {}

  /** Never fails: without a ticket, the engine computes the prompt. */
  async fetch(request: EngineRequest, start: Start, signal: AbortSignal): Promise<FetchedPrefix> {
    const { prefillWorker, maxLocalPrefillLength } = start;
    const { blockSize } = this.model.card;
    const fingerprint = adaptedFingerprint(this.model.card.fingerprint, request.cacheKey.adapter);
    const uncached = request.tokens.length - this.handoff.cachedTokens(request);
    if (!prefillWorker || uncached <= Math.max(maxLocalPrefillLength, blockSize)) return NOTHING_FETCHED;
    const job = { fingerprint, tokenIds: [...request.tokens], ...cacheKeyToWire(request.cacheKey) };
    const options = { timeoutMs: PREFILL_TIMEOUT_MS, headers: traceHeaders(start.traceparent) };
    try {
      const ticket = await withAbortScope(signal, ({ signal }) =>
        dialSource(prefillWorker, this.worker.security, signal).prefill(job, { ...options, signal }),
      );
      JSON.parse(ticket.ticket);
      this.stats.remotePrefills++;
      return { ...NOTHING_FETCHED, ticket };
    } catch (error) {
      if (signal.aborted) return NOTHING_FETCHED;
      this.stats.failedPulls++;
      const message = `cannot prefill on ${prefillWorker.instanceId}; computing the prompt here`;
      this.worker.logger.warn({ cause: messageOf(error) }, message);
      return NOTHING_FETCHED;
    }
  }

  async #prefill(job: PrefillRequest, signal: AbortSignal): Promise<KvTicket> {
    const { fingerprint, tokenIds: ids } = job;
    const { model, worker } = this;
    const own = adaptedFingerprint(model.card.fingerprint, job.adapterDigest);
    if (fingerprint !== own) {
      const message = `this worker has the fingerprint ${own}, got ${quote(fingerprint)}`;
      throw new StatorError(Code.FailedPrecondition, message);
    }
    if (this.#prefills >= worker.maxQueue)
      throw new StatorError(
        Code.ResourceExhausted,
        `the worker's queue is at its limit of ${worker.maxQueue} requests`,
      );
    const key = cacheKeyToWire(cacheKeyFromWire(job));
    const start = create(StartSchema, { input: { case: "tokens", value: { ids } }, maxTokens: 1, ...key });
    const request = toEngineRequest(start, model);
    // Counted among the worker's requests, so that a drain waits for it.
    const active = worker.requests.begin();
    onAbort(signal, () => active.end(new StatorError(Code.Canceled, "the prefill was cancelled")));
    this.#prefills++;
    try {
      return await this.handoff.prefill(request, active.signal);
    } finally {
      this.#prefills--;
      active.end();
    }
  }
}
