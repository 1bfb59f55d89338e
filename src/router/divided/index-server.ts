import { create } from "@bufbuild/protobuf";
import { onAbort } from "../../common/abort.js";
import { Mailbox } from "../../common/mailbox.js";
import { invalid } from "../../common/stator-error.js";
import {
  IndexService,
  type LookUpRequest,
  type LookUpResponse,
  LookUpResponseSchema,
  type PrefixHolders,
  PrefixHoldersSchema,
  type PromptAnswer,
  PromptAnswerSchema,
  type PromptHashes,
  type PromptQuery,
  WorkerNewsSchema,
} from "../../gen/stator/v1/index_pb.js";
import { WorkerLoadSchema } from "../../gen/stator/v1/kv_event_pb.js";
import type { Peer } from "../../mesh/peer.js";
import { bind, type ServiceBinding } from "../../rpc/service-binding.js";
import type { ModelCatalog } from "../model-catalog.js";
import { NO_HASHES, type Prompt } from "../prompt.js";
import type { Target } from "../target.js";

/** News comes with answers. A caller that asks nothing for this long gets it by itself, for its queue and watchdog. */
const IDLE_NEWS_MS = 500;
/** In a large mesh news is sent less often, so that a caller reads at most 5,000 reports a second from all routers. */
const NEWS_GAP_MS_PER_WORKER = 0.2;

export function indexBinding(catalog: ModelCatalog): ServiceBinding {
  return bind(IndexService, { lookUp: (requests, { signal }) => serve(new IndexSession(catalog), requests, signal) });
}

/** It reads a request only when the last response has been taken, so a slow caller leaves no backlog here. */
async function* serve(
  session: IndexSession,
  requests: AsyncIterable<LookUpRequest>,
  signal: AbortSignal,
): AsyncGenerator<LookUpResponse> {
  const reader = requests[Symbol.asyncIterator]();
  const inbox = new Mailbox<LookUpRequest | "tick">();
  const read = (): void =>
    void reader.next().then(
      ({ done, value }) => (done ? inbox.close() : inbox.push(value)),
      (error) => inbox.close(error),
    );
  const ticker = setInterval(() => inbox.length === 0 && inbox.push("tick"), IDLE_NEWS_MS);
  const stopListening = onAbort(signal, () => {
    clearInterval(ticker);
    inbox.close();
  });
  try {
    read();
    for await (const request of inbox) {
      const response = session.respond(request === "tick" ? [] : request.prompts);
      if (request !== "tick" || response.workers.length + response.releasedSlots.length > 0) yield response;
      if (request !== "tick") read();
    }
  } finally {
    clearInterval(ticker);
    stopListening();
  }
}

/** What one caller has been told. */
class IndexSession {
  readonly #told = new Map<Target, { slot: number; version: number }>();
  #nextSlot = 0;
  #nextNewsAt = 0;

  constructor(private readonly catalog: ModelCatalog) {}

  respond(prompts: readonly PromptQuery[]): LookUpResponse {
    const response = create(LookUpResponseSchema);
    if (performance.now() >= this.#nextNewsAt) this.#addNews(response);
    response.answers = prompts.map((prompt) => this.#answer(prompt));
    return response;
  }

  #addNews({ workers, releasedSlots }: LookUpResponse): void {
    const { pools } = this.catalog;
    let followed = 0;
    for (const pool of pools) {
      for (const { peer, target } of pool.indexed) {
        if (!isHeard(peer)) continue;
        followed++;
        const told = this.#told.get(target);
        if (told?.version === target.version) continue;
        const slot = told?.slot ?? this.#nextSlot++;
        this.#told.set(target, { slot, version: target.version });
        workers.push(
          create(WorkerNewsSchema, {
            slot,
            workerId: told ? "" : peer.id,
            load: target.reported && create(WorkerLoadSchema, target.reported),
            writtenTokens: Math.min(target.writtenTokens, 2 ** 32 - 1),
            storedEvents: target.storedEvents >>> 0,
            hasNoEvents: pool.router.view.isGuessed(target),
          }),
        );
      }
    }
    if (this.#told.size > followed) {
      const current = new Set(
        pools.flatMap(({ indexed }) => indexed.filter(({ peer }) => isHeard(peer)).map(({ target }) => target)),
      );
      for (const [target, { slot }] of this.#told) {
        if (current.has(target)) continue;
        this.#told.delete(target);
        releasedSlots.push(slot);
      }
    }
    const meshSize = pools.reduce((sum, { members }) => sum + members.length, 0);
    this.#nextNewsAt = performance.now() + NEWS_GAP_MS_PER_WORKER * meshSize;
  }

  #answer({ model, hashes }: PromptQuery): PromptAnswer {
    const prompt = promptOf(hashes);
    const groups = new Map<number, PrefixHolders>();
    for (const { card, indexed, router } of this.catalog.pools) {
      if (card.name !== model) continue;
      const { blocks: cached } = router.view.overlaps(prompt);
      const worth = router.view.worth(prompt, cached);
      for (const { target } of indexed) {
        const blocks = cached[target.column]!;
        const tierBlocks = worth[target.column]! - blocks;
        const slot = blocks + tierBlocks > 0 ? this.#told.get(target)?.slot : undefined;
        if (slot === undefined) continue;
        const key = tierBlocks * 2 ** 24 + blocks;
        if (!groups.has(key)) groups.set(key, create(PrefixHoldersSchema, { blocks, tierBlocks }));
        groups.get(key)!.slots.push(slot);
      }
    }
    return create(PromptAnswerSchema, { holders: [...groups.values()] });
  }
}

/** What is known of a worker that this router cannot reach only gets older. */
function isHeard({ state }: Peer): boolean {
  return state !== "unreachable";
}

function promptOf(lists: readonly PromptHashes[]): Prompt {
  const bySize = new Map<number, BigUint64Array>();
  for (const { blockSize, blockHashes } of lists) {
    if (blockHashes.length % 8 !== 0)
      throw invalid("block_hashes", "must be a multiple of 8 bytes", blockHashes.length);
    bySize.set(blockSize, new BigUint64Array(new Uint8Array(blockHashes).buffer));
  }
  return { tokenCount: 0, hashes: (blockSize) => bySize.get(blockSize) ?? NO_HASHES };
}
