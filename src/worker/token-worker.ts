import { Code, invalid, StatorError } from "../common/stator-error.js";
import { FinishReason, type Start } from "../gen/stator/v1/generate_pb.js";
import { type MediaSpan, spansFromWire } from "../kv/media-span.js";
import {
  checkPromptLength,
  checkStart,
  checkTokenIds,
  resolveSampling,
  resolveStopTokens,
} from "../model/request-rules.js";
import type { OutputInit, RequestContext } from "../rpc/generate-types.js";
import type { FetchedPrefix, KvReceiver } from "./kv-receiver.js";
import type { LoadedModel } from "./load-model.js";

/** Answers Generate from an engine: token ids in, token ids out. */
export class TokenWorker {
  /** Whether a drain has sent running requests elsewhere, so that their KV will be asked for. */
  handedOver = false;
  /** Requests that have been accepted and have no token yet. Counted here, as the engine's count is a step old. */
  #queued = 0;

  constructor(
    private readonly model: LoadedModel,
    private readonly receiver: KvReceiver,
    private readonly maxQueue: number,
  ) {}

  async *generate(start: Start, { signal }: RequestContext): AsyncGenerator<OutputInit> {
    const { engine, card } = this.model;
    const { tokens, media } = this.#check(start);
    const request = {
      tokens,
      media,
      maxTokens: start.maxTokens ?? card.contextLength,
      sampling: resolveSampling(start, card),
      stopTokenIds: resolveStopTokens(start, card),
      cacheSalt: start.cacheSalt,
    };
    let queued = true;
    let prefix: FetchedPrefix | undefined;
    const leaveQueue = (): void => {
      if (!queued) return;
      queued = false;
      this.#queued--;
      prefix?.release();
    };
    this.#queued++;
    try {
      if (start.prefixHolder || start.prefillWorker) prefix = await this.receiver.fetch(request, start, signal);
      for await (const { tokens: tokenIds, cachedTokens = 0, finish } of engine.generate(request, signal)) {
        leaveQueue();
        const reason = finish === "length" ? FinishReason.LENGTH : FinishReason.STOP;
        // What a prefill worker has just computed was no cache hit.
        yield {
          tokenIds,
          cachedTokens: Math.max(cachedTokens - (prefix?.computedTokens ?? 0), 0),
          finish: finish && { reason },
        };
      }
    } finally {
      this.handedOver ||= !queued && signal.reason?.code === Code.Unavailable;
      leaveQueue();
    }
  }

  #check(start: Start): { tokens: number[]; media: MediaSpan[] } {
    const { card, vocabSize, embeddingSize } = this.model;
    checkStart(start);
    if (start.input.case !== "tokens") {
      throw invalid("input", "must be tokens on a worker's port; a gateway takes chat and text", start.input.case);
    }
    if (start.stop.length > 0)
      throw invalid("stop", "must be empty on a worker's port; a gateway applies it", start.stop);
    if (start.resume)
      throw invalid("resume", "is for gateways; put the answer so far in tokens", start.resume.tokenIds);
    if (start.model && start.model !== card.name) throw invalid("model", `must be ${card.name}`, start.model);
    const { ids, generatedCount, embeddings } = start.input.value;
    checkTokenIds("prompt", ids, vocabSize);
    checkPromptLength("prompt", ids.length, card.contextLength);
    // An answer that is half sent has nowhere else to go, so it may overfill the queue.
    const limit = generatedCount > 0 ? 2 * this.maxQueue : this.maxQueue;
    if (this.#queued >= limit) {
      throw new StatorError(Code.ResourceExhausted, `the worker's queue is at its limit of ${this.maxQueue} requests`);
    }
    return { tokens: ids, media: spansFromWire(embeddings, embeddingSize) };
  }
}
