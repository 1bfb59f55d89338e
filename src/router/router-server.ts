import { randomUUID } from "node:crypto";
import type { MessageInitShape } from "@bufbuild/protobuf";
import { Code, invalid, quote, StatorError } from "../common/stator-error.js";
import { ModelKind } from "../gen/stator/v1/model_card_pb.js";
import {
  type FindBestWorkerRequest,
  type FindBestWorkerResponseSchema,
  RouterService,
  type UpdateBookingRequest,
} from "../gen/stator/v1/router_pb.js";
import { generates, wrongKind } from "../request/model-kinds.js";
import { bind, type ServiceBinding } from "../rpc/service-binding.js";
import { traceparentOf } from "../rpc/trace-header.js";
import { outcomeOf } from "../telemetry/outcome.js";
import { tracing } from "../telemetry/tracing.js";
import type { DividedIndex } from "./divided/divided-index.js";
import type { ModelCatalog } from "./model-catalog.js";
import { NO_HASHES, type Prompt } from "./prompt.js";
import { fingerprintOf, type Requirements } from "./requirements.js";
import type { Booking } from "./router.js";

/** By then the worker's own reports count the request, so expiry loses nothing. */
const BOOKING_TTL_MS = 30_000;
const MAX_BOOKINGS = 100_000;

type Found = MessageInitShape<typeof FindBestWorkerResponseSchema>;

/** Serves RouterService from a catalog's pools. */
export class RouterServer {
  readonly binding: ServiceBinding = bind(RouterService, {
    findBestWorker: async (request, { requestHeader }) => {
      const span = tracing.tracer?.start("find best worker", traceparentOf(requestHeader));
      try {
        return await this.findBestWorker(request);
      } catch (error) {
        span?.end(outcomeOf(error));
        throw error;
      } finally {
        span?.end();
      }
    },
    updateBooking: (request) => this.updateBooking(request),
  });
  /** Oldest first. */
  readonly #bookings = new Map<string, { booking: Booking; expiry: NodeJS.Timeout }>();

  constructor(
    private readonly catalog: ModelCatalog,
    private readonly bookingTtlMs: number = BOOKING_TTL_MS,
    /** Where other routers follow some of the workers. */
    private readonly index?: Pick<DividedIndex, "lookUp">,
  ) {}

  async findBestWorker(request: FindBestWorkerRequest): Promise<Found> {
    const asked = promptOf(request);
    const pools = this.catalog.find(request.model);
    const generating = pools.filter(({ card }) => generates(card));
    if (generating.length === 0) throw wrongKind(pools[0]!.card, ModelKind.COMPLETIONS);
    const model = request.model && this.catalog.resolve(request.model);
    const prompts = generating.map((pool) => ({ pool, prompt: { ...asked } }));
    await Promise.all(prompts.map(({ pool, prompt }) => this.index?.lookUp(pool, prompt)));
    const picks = prompts.flatMap(({ pool, prompt }) => {
      const pick = pool.pick(prompt, { ...requirementsOf(request), model });
      return pick ? [{ pool, prompt, ...pick }] : [];
    });
    const best = picks.sort((a, b) => a.cost - b.cost)[0];
    if (!best) {
      const message = `the model ${quote(request.model)} has no eligible worker for ${request.tokenCount} tokens`;
      throw new StatorError(Code.Unavailable, message);
    }
    const { pool, prompt, peer, overlapTokens, cost, holder } = best;
    const bookingId = request.dryRun ? "" : this.#keep(pool.router.book(best, prompt));
    return {
      workerId: peer.workerId,
      rank: peer.rank,
      rankId: peer.headId && peer.id,
      address: peer.instance.address,
      fingerprint: fingerprintOf(peer.instance.card!, model),
      overlapTokens,
      cost,
      bookingId,
      holderId: holder?.peer.id,
      holderTokens: holder?.tokenCount,
    };
  }

  updateBooking({ bookingId, prefilled, finished }: UpdateBookingRequest): object {
    if (prefilled) this.#bookings.get(bookingId)?.booking.prefilled();
    if (finished) this.#release(bookingId);
    return {};
  }

  #keep(booking: Booking): string {
    if (this.#bookings.size >= MAX_BOOKINGS) this.#release(this.#bookings.keys().next().value!);
    const id = randomUUID();
    this.#bookings.set(id, { booking, expiry: setTimeout(() => this.#release(id), this.bookingTtlMs).unref() });
    return id;
  }

  #release(id: string): void {
    const kept = this.#bookings.get(id);
    this.#bookings.delete(id);
    clearTimeout(kept?.expiry);
    kept?.booking.release();
  }
}

function requirementsOf(request: FindBestWorkerRequest): Requirements {
  const { fingerprint, workerId, tokenCount, features, counts, excludedWorkerIds } = request;
  const needs = features.map((feature) => ({ feature, field: "features" }));
  return { fingerprint, workerId, tokenCount, needs, counts, excluded: new Set(excludedWorkerIds) };
}

function promptOf({ blockHashes, tokenCount, blockSize }: FindBestWorkerRequest): Prompt {
  if (tokenCount === 0) throw invalid("token_count", "must be at least 1", 0);
  const most = Math.floor(tokenCount / (blockSize || 1));
  if (blockHashes.length > most) {
    throw invalid("block_hashes", `must have at most ${most} items for ${tokenCount} tokens`, blockHashes.length);
  }
  const hashes = new BigUint64Array(blockHashes);
  return {
    tokenCount,
    hashes: (size) =>
      size > 0 && size === (blockSize || size) ? hashes.subarray(0, Math.floor(tokenCount / size)) : NO_HASHES,
  };
}
