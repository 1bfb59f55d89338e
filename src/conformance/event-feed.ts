import { Notifier } from "../common/notifier.js";
import { quote } from "../common/stator-error.js";
import { KvEventKind, KvEventService, type SubscribeResponse } from "../gen/stator/v1/kv_event_pb.js";
import type { EventCursor } from "../kv/event-log.js";
import { DEFAULT_PEER_TIMEOUT_MS } from "../rpc/grpc-channel.js";
import type { Trial } from "./trial.js";
import { Breach, demand } from "./verdict.js";

const MAX_HASHES = 4_000_000;

/** One subscription to a worker's KV events. */
export class EventFeed {
  /** Every block that has been cached at some time, since a busy worker may evict one at once. */
  readonly stored = new Set<bigint>();
  /** The first thing that would have made a router subscribe again, or drop an event. */
  gap: string | undefined;
  #first: SubscribeResponse | undefined;
  #failure: unknown;
  readonly #changes = new Notifier();

  constructor(
    private readonly trial: Trial,
    public cursor: EventCursor = { epoch: "", lastEventId: 0n },
  ) {
    this.#read().catch((error) => {
      this.#failure = error;
      this.#changes.notify();
    });
  }

  async first(): Promise<SubscribeResponse> {
    await this.until(() => this.#first !== undefined, DEFAULT_PEER_TIMEOUT_MS);
    demand(this.#first, "a first response at once", `none in ${DEFAULT_PEER_TIMEOUT_MS} ms`);
    return this.#first;
  }

  /** False on a timeout. Throws if the subscription ends first. */
  async until(condition: () => boolean, timeoutMs: number): Promise<boolean> {
    await this.#changes.until(() => condition() || this.#failure !== undefined, { timeoutMs });
    if (condition()) return true;
    if (this.#failure) throw this.#failure;
    return false;
  }

  async #read(): Promise<void> {
    const { subject, signal } = this.trial;
    for await (const response of subject.channel.client(KvEventService).subscribe(this.cursor, { signal })) {
      this.#first ??= response;
      this.#apply(response);
      this.#changes.notify();
    }
    throw new Breach("the subscription to stay open", "its end");
  }

  #apply({ epoch, snapshot, events }: SubscribeResponse): void {
    if (snapshot) {
      this.cursor = { epoch, lastEventId: snapshot.lastEventId };
      this.#store(snapshot.blockHashes);
    }
    if (epoch !== this.cursor.epoch) this.gap ??= `the new epoch ${quote(epoch)} without a snapshot`;
    for (const { id, kind, blockHashes } of events) {
      if (id !== this.cursor.lastEventId + 1n) this.gap ??= `the event ${id} after ${this.cursor.lastEventId}`;
      if (kind === KvEventKind.STORED) this.#store(blockHashes);
      this.cursor = { epoch, lastEventId: id };
    }
  }

  #store(hashes: readonly bigint[]): void {
    if (this.stored.size + hashes.length > MAX_HASHES) this.stored.clear();
    for (const hash of hashes) this.stored.add(hash);
  }
}
