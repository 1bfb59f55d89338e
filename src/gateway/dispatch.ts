import { Code, StatorError } from "../common/stator-error.js";
import { FinishReason, type Output, type Start } from "../gen/stator/v1/generate_pb.js";
import { cacheKeyFromWire } from "../kv/cache-key.js";
import { Failover, type FailoverLimits } from "../mesh/failover.js";
import type { Peer } from "../mesh/peer.js";
import { type KvPlan, planKv, type RemotePrefillPolicy } from "../router/kv-plan.js";
import type { ModelCatalog } from "../router/model-catalog.js";
import { promptOfTokens } from "../router/prompt.js";
import type { RemoteRouter } from "../router/remote-router.js";
import type { Placement, WorkerPool } from "../router/worker-pool.js";
import { ConnectionLost } from "../rpc/generate/client.js";
import type { OutputInit } from "../rpc/generate/types.js";
import type { Logger } from "../telemetry/logger.js";
import { failureOf, outcomeOf } from "../telemetry/outcome.js";
import type { Attributes } from "../telemetry/tracing.js";
import type { Answer } from "./answer.js";
import type { RequestRecord } from "./request-record.js";

/** How soon a worker that refused is asked again. */
const RETRY_MS = 100;

export interface DispatchOptions extends FailoverLimits {
  /** For workers whose records state no policy of their own. */
  remotePrefill?: RemotePrefillPolicy | undefined;
}

/** Gets an answer out of a pool's workers, however many it takes. */
export class Dispatcher {
  constructor(
    private readonly catalog: ModelCatalog,
    private readonly options: DispatchOptions,
    private readonly logger: Logger,
    private readonly remote: RemoteRouter | undefined,
  ) {}

  /** Returns true when the answer is complete, and false if it should begin again in another pool. */
  async *dispatch(
    pool: WorkerPool,
    answer: Answer,
    start: Start,
    record: RequestRecord,
    signal: AbortSignal,
  ): AsyncGenerator<OutputInit, boolean> {
    const failover = new Failover(answer, record, this.options);
    let handedOverBy: Peer | undefined;
    for (;;) {
      signal.throwIfAborted();
      const routing = record.span?.child("route");
      const prompt = promptOfTokens(answer.tokens, cacheKeyFromWire(start), answer.media);
      const placement = this.remote
        ? await this.remote.place(pool, prompt, failover, routing?.traceparent ?? start.traceparent)
        : pool.place(prompt, failover);
      if (placement) routing?.set(routeAttributes(placement));
      routing?.end();
      if (!placement) {
        if (!answer.started && pool.ready.length === 0 && this.catalog.models.includes(pool.card.name)) return false;
        failover.checkWorthWaiting();
        const arrived = (): boolean => pool.candidates(prompt, failover).length > 0;
        await this.catalog.changes.until(arrived, { signal, timeoutMs: RETRY_MS });
        failover.excluded.clear();
        continue;
      }
      const { peer } = placement;
      const plan = planKv(pool, placement, prompt, { remotePrefill: this.options.remotePrefill, handedOverBy });
      const attempt = record.span?.child("dispatch", { "stator.worker": peer.id });
      const traceparent = attempt?.traceparent ?? start.traceparent;
      const request = { ...answer.workerRequest(), ...plan.hints, traceparent };
      let progressed = false;
      try {
        if (record.losses > 0) await peer.confirmAlive();
        for await (const fromWorker of peer.generate(request, signal)) {
          if (fromWorker.finish && !failover.only && hasOutgrown(peer, pool, answer, fromWorker))
            fromWorker.finish = undefined;
          const output = answer.accept(fromWorker);
          if (!progressed) {
            progressed = true;
            placement.prefilled();
            plan.booking?.prefilled();
            plan.booking?.release();
            // A processor tells the route that it took itself.
            output.route ??= routeOf(pool, placement, plan);
          }
          // A client that is slow to take its last output is no load on the worker.
          if (output.finish) placement.release();
          record.output(output);
          yield output;
          if (output.finish) return true;
        }
      } catch (cause) {
        signal.throwIfAborted();
        const error = StatorError.from(cause);
        attempt?.end(failureOf(outcomeOf(error)));
        failover.workerFailed(peer.id, error, progressed);
        if (progressed) {
          record.moved();
          handedOverBy = error.code === Code.Unavailable && !(error instanceof ConnectionLost) ? peer : undefined;
        }
        const fields = { requestId: start.requestId, cause: error.message };
        this.logger[progressed ? "info" : "debug"](fields, `moving a request from ${peer.id}`);
      } finally {
        attempt?.end();
        plan.booking?.release();
        placement.release();
      }
    }
  }
}

/** Whether the answer has only filled this worker's context, and another has room for more. */
function hasOutgrown(peer: Peer, pool: WorkerPool, { tokenCount }: Answer, { tokenIds, finish }: Output): boolean {
  const length = tokenCount + tokenIds.length;
  const hasRoom = ({ instance }: Peer): boolean => instance.card!.contextLength > length;
  return finish?.reason === FinishReason.LENGTH && tokenCount > 0 && !hasRoom(peer) && pool.ready.some(hasRoom);
}

function routeOf({ card, fingerprint }: WorkerPool, placement: Placement, plan: KvPlan): OutputInit["route"] {
  const { peer, policy, overlapTokens, cost } = placement;
  const prefillWorkerId = plan.booking && plan.hints.prefillWorker?.instanceId;
  return {
    workerId: peer.workerId,
    rank: peer.rank,
    fingerprint,
    model: card.name,
    policy,
    overlapTokens,
    cost,
    prefillWorkerId,
  };
}

function routeAttributes({ peer, policy, overlapTokens, cost }: Placement): Attributes {
  return {
    "stator.worker": peer.id,
    "stator.policy": policy,
    "stator.overlap_tokens": overlapTokens,
    "stator.cost": cost,
  };
}
