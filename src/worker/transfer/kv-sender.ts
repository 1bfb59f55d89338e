import { create, type MessageInitShape } from "@bufbuild/protobuf";
import { onAbort, pause } from "../../common/abort.js";
import { discardBuffers } from "../../common/discard-buffers.js";
import { Notifier } from "../../common/notifier.js";
import { Code, invalid, quote, StatorError } from "../../common/stator-error.js";
import type { BlockHold } from "../../engine/engine.js";
import { StartSchema } from "../../gen/stator/v1/generate_pb.js";
import { KvTransferService, type PullRequest, type PullResponseSchema } from "../../gen/stator/v1/kv_transfer_pb.js";
import { blockChecksum } from "../../kv/block-checksum.js";
import { cacheKeyFromWire, cacheKeyToWire } from "../../kv/cache-key.js";
import type { ActiveRequests } from "../../rpc/active-requests.js";
import type { GenerateHandler } from "../../rpc/generate/types.js";
import { bind, type ServiceBinding } from "../../rpc/service-binding.js";
import { traceparentOf } from "../../rpc/trace-header.js";
import { tracing } from "../../telemetry/tracing.js";
import type { LoadedModel } from "../engines/definition.js";
import { encodePullResponse } from "./pull-encoding.js";

export const DEFAULT_LEASE_MS = 30_000;
const MESSAGE_BYTES = 1024 * 1024;
/** Pulls without a prefill. Each may hold a whole read in memory. The worker's queue bounds those with one. */
const MAX_PLAIN_PULLS = 32;
/** How often to look for a prefill's new blocks. A read waits for the running step anyway, so this adds little. */
const POLL_MS = 10;
const HANDOVER_QUIET_MS = 1000;
const HANDOVER_TIMEOUT_MS = 10_000;

type Response = MessageInitShape<typeof PullResponseSchema>;

/** A remote prefill, seen from the transfer that waits on it. */
interface Prefill {
  done: boolean;
  cachedTokens: number;
  error?: unknown;
}

/** The sending side of KvTransferService: gives blocks from the cache, and computes them first if asked to. */
export class KvSender {
  readonly binding: ServiceBinding = {
    ...bind(KvTransferService, {
      pull: (request, { signal, requestHeader }) => this.#pull(request, traceparentOf(requestHeader), signal),
      prefill() {
        throw new StatorError(Code.Unimplemented, "this worker sends its KV by Pull");
      },
    }),
    encodeResponse: (response: Response) => {
      const bytes = encodePullResponse(response);
      discardBuffers(response.blocks?.map(({ data }) => data!) ?? []);
      return bytes;
    },
  };
  readonly stats = { sentBlocks: 0, leases: 0 };
  readonly #changes = new Notifier();
  #plainPulls = 0;

  constructor(
    private readonly model: LoadedModel,
    /** A prefill is an ordinary request to the worker, so that it queues, counts and drains as one. */
    private readonly worker: { generate: GenerateHandler; requests: ActiveRequests },
    private readonly leaseMs: number = DEFAULT_LEASE_MS,
  ) {}

  /** After a drain: stays while other workers fetch the KV of the requests that were handed to them. */
  async awaitHandover(): Promise<void> {
    const signal = AbortSignal.timeout(HANDOVER_TIMEOUT_MS);
    do await this.#changes.until(() => this.stats.leases === 0, { signal });
    while (
      !signal.aborted &&
      (await this.#changes.until(() => this.stats.leases > 0, { signal, timeoutMs: HANDOVER_QUIET_MS }))
    );
  }

  async *#pull(request: PullRequest, traceparent: string, callSignal: AbortSignal): AsyncGenerator<Response> {
    this.#check(request);
    const lease = new AbortController();
    const { signal } = lease;
    onAbort(callSignal, () => lease.abort());
    const span = tracing.tracer?.start("send kv", traceparent);
    onAbort(signal, () => span?.end());
    const prefill = request.prefill && this.#startPrefill(request, span?.traceparent ?? traceparent, signal);
    const hold = this.model.engine.hold!(request.blockHashes);
    this.#count(request, 1);
    // Not in a `finally`, which a generator never reaches while its receiver has stalled.
    onAbort(signal, () => {
      hold.release();
      this.#count(request, -1);
    });
    const expired = new StatorError(Code.DeadlineExceeded, `the receiver took nothing for ${this.leaseMs} ms`);
    for await (const response of this.#responses(request, hold, prefill, signal)) {
      const timer = setTimeout(() => lease.abort(expired), this.leaseMs).unref();
      yield response;
      clearTimeout(timer);
      signal.throwIfAborted();
      this.stats.sentBlocks += response.blocks?.length ?? 0;
    }
  }

  async *#responses(
    { blockHashes, firstBlock }: PullRequest,
    hold: BlockHold,
    prefill: Prefill | undefined,
    signal: AbortSignal,
  ): AsyncGenerator<Response> {
    yield {};
    for (let next = firstBlock; next < blockHashes.length && !signal.aborted; ) {
      const moreMayCome = prefill?.done === false;
      const blocks = await hold.read(next);
      if (blocks.length === 0 && !moreMayCome) break;
      if (blocks.length === 0) await pause(POLL_MS, signal);
      while (blocks.length > 0) {
        const batch = blocks.splice(0, Math.ceil(MESSAGE_BYTES / blocks[0]!.length));
        const hashes = blockHashes.slice(next, next + batch.length);
        next += batch.length;
        yield {
          blocks: batch.map((data, index) => ({
            hash: hashes[index],
            data,
            checksum: blockChecksum(hashes[index]!, data),
          })),
        };
      }
    }
    if (!prefill) return;
    if (prefill.error) throw prefill.error;
    // A prefix that was cached whole is sent before its request has left the queue.
    yield { cachedTokens: prefill.done ? prefill.cachedTokens : blockHashes.length * this.model.card.blockSize };
  }

  #startPrefill({ prefill: job }: PullRequest, traceparent: string, lease: AbortSignal): Prefill {
    const { tokenIds: ids, prefixHolder, embeddings, priority, tenant } = job!;
    const start = create(StartSchema, {
      input: { case: "tokens", value: { ids, embeddings } },
      maxTokens: 1,
      ...cacheKeyToWire(cacheKeyFromWire(job!)),
      prefixHolder,
      priority,
      tenant,
      traceparent,
    });
    const request = this.worker.requests.begin();
    onAbort(lease, () => request.end(new StatorError(Code.Canceled, "the transfer has ended")));
    const prefill: Prefill = { done: false, cachedTokens: 0 };
    const run = async (): Promise<void> => {
      for await (const { cachedTokens = 0 } of this.worker.generate(start, request))
        prefill.cachedTokens = cachedTokens;
    };
    run()
      .catch((error) => Object.assign(prefill, { error }))
      .finally(() => Object.assign(prefill, { done: true }));
    return prefill;
  }

  #check({ fingerprint, blockSize, blockHashes, prefill }: PullRequest): void {
    const { card } = this.model;
    if (fingerprint !== card.fingerprint || blockSize !== card.blockSize) {
      const message = `this worker's blocks have the fingerprint ${card.fingerprint} and ${card.blockSize} tokens, got ${quote(fingerprint)} and ${blockSize}`;
      throw new StatorError(Code.FailedPrecondition, message);
    }
    const tokenCount = blockHashes.length * blockSize;
    if (prefill && prefill.tokenIds.length !== tokenCount) {
      throw invalid("prefill.token_ids", `must have the blocks' ${tokenCount} tokens`, prefill.tokenIds.length);
    }
    if (!prefill && this.#plainPulls >= MAX_PLAIN_PULLS) {
      throw new StatorError(Code.ResourceExhausted, `this worker is at its limit of ${MAX_PLAIN_PULLS} transfers`);
    }
  }

  #count({ prefill }: PullRequest, change: number): void {
    if (!prefill) this.#plainPulls += change;
    this.stats.leases += change;
    this.#changes.notify();
  }
}
