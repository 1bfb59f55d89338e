import type { MessageInitShape } from "@bufbuild/protobuf";
import { type AwakeTimer, setAwakeTimeout } from "../../common/awake-timer.js";
import { Mailbox } from "../../common/mailbox.js";
import {
  IndexService,
  type LookUpResponse,
  type PromptAnswer,
  type PromptQuerySchema,
  type WorkerNews,
} from "../../gen/stator/v1/index_pb.js";
import { idleLoad } from "../../kv/cache-change.js";
import type { Peer } from "../../mesh/peer.js";
import type { CacheView } from "../cache-view.js";
import type { ModelCatalog } from "../model-catalog.js";
import type { Holding } from "../prompt.js";
import type { Target } from "../target.js";

/** Past this, a better choice of worker is not worth the wait. */
const ANSWER_TIMEOUT_MS = 500;
/** Prompts that come while a request is out share the next, up to about this many bytes. */
const MAX_REQUEST_BYTES = 2 ** 20;

export type Query = MessageInitShape<typeof PromptQuerySchema>;

interface Asked {
  query: Query;
  bytes: number;
  resolve(holdings: Holding[] | undefined): void;
}

interface Followed {
  id: string;
  news: WorkerNews;
  /** Undefined while this process does not know the worker. */
  local?: { target: Target; view: CacheView } | undefined;
}

/** One stream to one router's share of the index. It keeps the load of that router's workers current in the catalog. */
export class IndexLink {
  readonly #requests = new Mailbox<{ prompts: Query[] }>();
  readonly #stream = new AbortController();
  readonly #bySlot = new Map<number, Followed>();
  #unsent: Asked[] = [];
  #sent: Asked[] = [];
  #timeout: AwakeTimer | undefined;
  /** It has missed a deadline, and is asked nothing more until it answers. */
  #isLate = false;

  constructor(
    private readonly router: Peer,
    private readonly catalog: ModelCatalog,
    private readonly onClose: () => void,
  ) {
    void this.#read();
  }

  /** Undefined if the router gives no answer in time. It never rejects. */
  lookUp(query: Query, bytes: number): Promise<Holding[] | undefined> {
    if (this.#isLate || this.#stream.signal.aborted) return Promise.resolve(undefined);
    return new Promise((resolve) => {
      this.#unsent.push({ query, bytes, resolve });
      if (this.#sent.length === 0) this.#send();
    });
  }

  /** Call it when the catalog has changed: a router may tell of a worker before this process has met it. */
  refresh(): void {
    for (const worker of this.#bySlot.values()) {
      const local = this.#find(worker.id);
      if (local?.target === worker.local?.target) continue;
      worker.local = local;
      apply(worker);
    }
  }

  close(): void {
    if (this.#stream.signal.aborted) return;
    this.#stream.abort();
    this.#requests.close();
    this.#timeout?.clear();
    this.#giveUp();
    for (const slot of this.#bySlot.keys()) this.#release(slot);
    this.onClose();
  }

  /** Its last report would otherwise count for good. One that another router has replaced stays. */
  #release(slot: number): void {
    const { local, news } = this.#bySlot.get(slot) ?? {};
    this.#bySlot.delete(slot);
    if (news?.load && local?.target.reported === news.load) local.target.report(idleLoad(0));
  }

  #send(): void {
    let [count, bytes] = [0, 0];
    while (count < this.#unsent.length && bytes < MAX_REQUEST_BYTES) bytes += this.#unsent[count++]!.bytes;
    this.#sent = this.#unsent.splice(0, count);
    this.#requests.push({ prompts: this.#sent.map(({ query }) => query) });
    this.#timeout = setAwakeTimeout(() => {
      this.#isLate = true;
      this.router.warn(`the router ${this.router.name} is slow`, `no answer within ${ANSWER_TIMEOUT_MS} ms`);
      this.#giveUp();
    }, ANSWER_TIMEOUT_MS);
  }

  #giveUp(): void {
    for (const { resolve } of [...this.#sent.splice(0), ...this.#unsent.splice(0)]) resolve(undefined);
  }

  async #read(): Promise<void> {
    const { signal } = this.#stream;
    try {
      for await (const response of this.router.channel.client(IndexService).lookUp(this.#requests, { signal }))
        if (!signal.aborted) this.#receive(response);
    } catch (error) {
      if (!signal.aborted && this.router.ready) this.router.warn(`lost the index of ${this.router.name}`, error);
    }
    this.close();
  }

  #receive({ answers, workers, releasedSlots }: LookUpResponse): void {
    for (const slot of releasedSlots) this.#release(slot);
    for (const news of workers) {
      const worker = this.#bySlot.get(news.slot) ?? { id: news.workerId, news, local: this.#find(news.workerId) };
      worker.news = news;
      this.#bySlot.set(news.slot, worker);
      apply(worker);
    }
    if (answers.length === 0) return;
    this.#timeout?.clear();
    this.#isLate = false;
    for (const [index, { resolve }] of this.#sent.splice(0).entries()) resolve(this.#holdingsOf(answers[index]));
    if (this.#unsent.length > 0) this.#send();
  }

  #holdingsOf(answer: PromptAnswer | undefined): Holding[] | undefined {
    return answer?.holders.map(({ blocks, tierBlocks, slots }) => {
      const targets = slots.map((slot) => this.#bySlot.get(slot)?.local?.target);
      return { blocks, tierBlocks, targets: targets.filter((target) => target !== undefined) };
    });
  }

  #find(workerId: string): Followed["local"] {
    for (const pool of this.catalog.pools) {
      const target = pool.targetById(workerId);
      if (target) return { target, view: pool.router.view };
    }
    return undefined;
  }
}

function apply({ local, news }: Followed): void {
  // While a share changes hands, this process may be following the worker itself.
  if (local?.target.following !== "nothing") return;
  const { target, view } = local;
  if (news.load) target.report(news.load);
  target.storedEvents = news.storedEvents;
  if (news.hasNoEvents) view.guess(target);
  else target.writtenTokens = news.writtenTokens;
}
