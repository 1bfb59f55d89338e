import type { MessageInitShape } from "@bufbuild/protobuf";
import type { Client } from "@connectrpc/connect";
import { onAbort, withAbortScope } from "../../common/abort.js";
import { parseAddress } from "../../common/address.js";
import { Code, messageOf, StatorError } from "../../common/stator-error.js";
import type { BlockHold, EngineRequest, KvTicket } from "../../engine/engine.js";
import type { KvSource, Start } from "../../gen/stator/v1/generate_pb.js";
import { type KvBlock, KvTransferService, type PrefillJobSchema } from "../../gen/stator/v1/kv_transfer_pb.js";
import { blockChecksum } from "../../kv/block-checksum.js";
import { blockHashes } from "../../kv/block-hash.js";
import { cacheKeyToWire } from "../../kv/cache-key.js";
import { spansToWire } from "../../kv/media-span.js";
import { flowToWire } from "../../request/flow.js";
import { withAnswerDeadline } from "../../rpc/answer-deadline.js";
import { type ClientSecurity, DEFAULT_PEER_TIMEOUT_MS, GrpcChannel } from "../../rpc/grpc-channel.js";
import { MAX_MESSAGE_BYTES } from "../../rpc/grpc-codec.js";
import { traceHeaders } from "../../rpc/trace-header.js";
import type { Logger } from "../../telemetry/logger.js";
import type { LoadedModel } from "../engines/definition.js";
import { PullEstimate } from "./pull-estimate.js";

export const PREFIX_PULL_MODES = ["auto", "always", "never"] as const;
export type PrefixPullMode = (typeof PREFIX_PULL_MODES)[number];

/** What may wait for the engine to finish its step and store it. */
const MAX_UNSTORED_MESSAGES = 32;
const MAX_UNSTORED_BYTES = 256 * 2 ** 20;
/** For a whole transfer. A pull of cached blocks is also given up when it stalls, as it does if their engine hangs. */
const PULL_TIMEOUT_MS = 60_000;
/** 80 Mbit/s. */
const SLOWEST_BYTES_PER_MS = 10_000;
export const PREFILL_TIMEOUT_MS = 600_000;

/** A prompt's blocks, as far as they could be had. */
export interface FetchedPrefix {
  /** How many of the tokens that the engine will find cached were computed for this request by a prefill worker. */
  computedTokens: number;
  /** For an engine that fetches the blocks itself. */
  ticket?: KvTicket;
  /** Lets the blocks be evicted again. Call it once the request runs, or has ended. */
  release(): void;
}

interface Transfer {
  traceparent: string;
  hold: BlockHold;
  /** Blocks in the hold. */
  held: number;
}

/** Fills the cache with a prompt's blocks from other workers. It never fails: what it cannot get, the engine computes. */
export class KvReceiver {
  readonly stats = { pulledBlocks: 0, remotePrefills: 0, failedPulls: 0 };
  readonly #estimate = new PullEstimate();

  constructor(
    private readonly model: LoadedModel,
    private readonly options: { selfId: string; prefixPull: PrefixPullMode; security: ClientSecurity; logger: Logger },
  ) {}

  async fetch(
    { tokens, answerStart, cacheKey, flow, media = [] }: EngineRequest,
    start: Start,
    signal: AbortSignal,
  ): Promise<FetchedPrefix> {
    const { engine, card } = this.model;
    const { prefixHolder, prefillWorker } = start;
    // The last token is always computed here, since its logits give the first of the answer.
    const hashes = blockHashes(tokens.slice(0, -1), card.blockSize, cacheKey, media, answerStart);
    // A prefill worker computes in chunks, so it must not be given the answer of an exact request.
    const promptLength = answerStart ?? tokens.length;
    const promptHashes = hashes.slice(0, Math.floor(promptLength / card.blockSize));
    const hold = engine.hold!(hashes);
    const transfer = { hold, held: await hold.count(), traceparent: start.traceparent };

    const offered = hashes.slice(0, Math.floor((prefixHolder?.tokenCount ?? 0) / card.blockSize));
    const offersAnswer = offered.length > promptHashes.length;
    if (prefixHolder && this.#isWorthPulling(prefixHolder, offered.length - transfer.held, offersAnswer)) {
      await this.#pull(prefixHolder, offered, transfer, undefined, signal);
    }
    const heldBefore = transfer.held;
    const isShort =
      heldBefore >= promptHashes.length || promptLength - heldBefore * card.blockSize <= start.maxLocalPrefillLength;
    if (!prefillWorker || isShort) return { computedTokens: 0, release: hold.release };

    const job = {
      tokenIds: tokens.slice(0, promptHashes.length * card.blockSize),
      ...cacheKeyToWire(cacheKey),
      ...flowToWire(flow),
      prefixHolder,
      embeddings: spansToWire(media),
    };
    const cachedThere = await this.#pull(prefillWorker, promptHashes, transfer, job, signal);
    if (transfer.held > heldBefore) this.stats.remotePrefills++;
    const computedTokens = transfer.held * card.blockSize - Math.max(heldBefore * card.blockSize, cachedThere);
    return { computedTokens: Math.max(computedTokens, 0), release: hold.release };
  }

  #isWorthPulling({ instanceId }: KvSource, blocks: number, offersAnswer: boolean): boolean {
    const { selfId, prefixPull } = this.options;
    if (blocks <= 0 || instanceId === selfId || prefixPull === "never") return false;
    // An exact answer would be computed again a token at a time, far more slowly than the estimate supposes.
    if (prefixPull === "always" || offersAnswer) return true;
    const { engine, card } = this.model;
    return this.#estimate.beatsComputing(blocks, engine.work.prefillMsPerToken * card.blockSize);
  }

  /** Keeps whatever arrives before a failure. Resolves to the sender's count of cached tokens. */
  async #pull(
    source: KvSource,
    hashes: readonly bigint[],
    transfer: Transfer,
    prefill: MessageInitShape<typeof PrefillJobSchema> | undefined,
    signal: AbortSignal,
  ): Promise<number> {
    const { fingerprint, blockSize } = this.model.card;
    const { blockBytes = 0 } = this.model;
    const mostUnstored = Math.min(MAX_UNSTORED_MESSAGES, MAX_UNSTORED_BYTES / blockBytes);
    const firstBlock = transfer.held;
    const startedAt = performance.now();
    let firstBlockAt: number | undefined;
    let cachedTokens = 0;
    const receive = async (call: AbortController): Promise<void> => {
      const request = { fingerprint, blockSize, blockHashes: [...hashes], firstBlock, prefill };
      const timeoutMs = prefill ? PREFILL_TIMEOUT_MS : PULL_TIMEOUT_MS;
      const options = { signal: call.signal, timeoutMs, headers: traceHeaders(transfer.traceparent) };
      const responses = dialSource(source, this.options.security, call.signal, blockBytes).pull(request, options);
      const stores: Promise<boolean>[] = [];
      let next = firstBlock;
      // A hybrid model's block is one message of tens of megabytes.
      const silenceMs = Math.max(DEFAULT_PEER_TIMEOUT_MS, blockBytes / SLOWEST_BYTES_PER_MS);
      for await (const response of withAnswerDeadline(responses, call, silenceMs, { each: !prefill })) {
        cachedTokens = response.cachedTokens;
        if (response.blocks.length === 0) continue;
        firstBlockAt ??= performance.now();
        const blocks = response.blocks.map((block, offset) => verified(block, hashes[next + offset]));
        stores.push(transfer.hold.write(next, blocks));
        next += blocks.length;
        // A cache with no room for these has none for the rest.
        if (stores.length > mostUnstored && !(await stores.shift())) return;
      }
    };
    try {
      if (!signal.aborted) await withAbortScope(signal, receive);
    } catch (error) {
      if (!signal.aborted) {
        this.stats.failedPulls++;
        // When many requests pull one prefix at once, its holder refuses some. That is no fault.
        const isBusy = !prefill && StatorError.from(error).code === Code.ResourceExhausted;
        this.options.logger[isBusy ? "debug" : "warn"](
          { cause: messageOf(error) },
          `cannot pull KV from ${source.instanceId}; computing it here`,
        );
      }
    }
    transfer.held = await transfer.hold.count();
    const pulled = firstBlockAt === undefined ? 0 : Math.max(transfer.held - firstBlock, 0);
    this.stats.pulledBlocks += pulled;
    // A prefill's pace is that of computing, and says nothing of the network.
    if (!prefill && pulled > 0)
      this.#estimate.record(pulled, firstBlockAt! - startedAt, performance.now() - firstBlockAt!);
    return cachedTokens;
  }
}

/** A new connection, closed by `signal`. It costs little beside a transfer's megabytes, and an old one might hang. */
export function dialSource(
  { address, instanceId }: KvSource,
  security: ClientSecurity,
  signal: AbortSignal,
  blockBytes = 0,
): Client<typeof KvTransferService> {
  parseAddress(address, "the KV source's address");
  const channel = new GrpcChannel(address, { instanceId, security, maxMessageBytes: MAX_MESSAGE_BYTES + blockBytes });
  onAbort(signal, () => channel.close());
  return channel.client(KvTransferService);
}

function verified({ hash, data, checksum }: KvBlock, expectedHash: bigint | undefined): Uint8Array {
  if (hash !== expectedHash) throw new Error(`it sent the block ${hash}, and ${expectedHash ?? "none"} was due`);
  if (checksum !== blockChecksum(hash, data)) throw new Error(`the block ${hash} does not match its checksum`);
  return data;
}
