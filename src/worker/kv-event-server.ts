import { isDeepStrictEqual } from "node:util";
import { create } from "@bufbuild/protobuf";
import { pause } from "../common/abort.js";
import { Notifier } from "../common/notifier.js";
import { Code, StatorError } from "../common/stator-error.js";
import {
  KvEventService,
  type SubscribeResponse,
  SubscribeResponseSchema,
  TierSavingSchema,
} from "../gen/stator/v1/kv_event_pb.js";
import type { CacheChange, EngineLoad, TierSavings } from "../kv/cache-change.js";
import { type EventCursor, KvEventLog } from "../kv/event-log.js";
import { savingsToWire } from "../kv/tier-wire.js";
import { bind, type ServiceBinding } from "../rpc/service-binding.js";

/** Steps quicker than this share a message, so that events cost a router far less than tokens do. */
const MIN_MESSAGE_GAP_MS = 20;
/** A subscriber to the load alone hears this often that blocks are being cached, if nothing else changes. */
const PROGRESS_GAP_MS = 500;
const MAX_GAP_MS = 60_000;
const REQUEST_MEASURES = ["running", "waiting", "prefillTokens"] as const;

/** Serves one cache's KvEventService. Each subscriber reads the log at its own pace, so none has a backlog. */
export class KvEventServer {
  readonly binding: ServiceBinding = bind(KvEventService, {
    subscribe: (request, { signal }) =>
      request.loadOnly ? this.#subscribeToLoad(request.minGapMs, signal) : this.#subscribe(request, signal),
  });
  /** If false, subscriptions are refused, and routers guess what the engine has cached. */
  hasEvents = true;
  savings: (() => TierSavings) | undefined;
  readonly #log = new KvEventLog();
  readonly #changes = new Notifier();
  #version = 0;
  #storedChanges = 0;
  #closed = false;

  publish(changes: readonly CacheChange[], load: EngineLoad): void {
    // While nothing but the lengths of the answers has changed, routers have nothing to learn.
    const isNews =
      changes.length > 0 || !isDeepStrictEqual({ ...load, contextTokens: 0 }, { ...this.#log.load, contextTokens: 0 });
    if (changes.some(({ kind }) => kind === "stored")) this.#storedChanges++;
    this.#log.append(changes);
    this.#log.load = load;
    if (!isNews) return;
    this.#version++;
    this.#changes.notify();
  }

  isCached(hash: bigint): boolean {
    return this.#log.has(hash);
  }

  /** Ends the subscriptions. */
  close(): void {
    this.#closed = true;
    this.#changes.notify();
  }

  async *#subscribe(from: EventCursor, signal: AbortSignal): AsyncGenerator<SubscribeResponse> {
    if (!this.hasEvents) throw new StatorError(Code.Unimplemented, "this worker's engine sends no KV events");
    let cursor = from;
    let sentVersion = -1;
    while (
      (await this.#changes.until(() => this.#version !== sentVersion || this.#closed, { signal })) &&
      !this.#closed
    ) {
      const response = this.#log.since(cursor);
      if (this.savings) response.savings = savingsToWire(this.savings()).map((each) => create(TierSavingSchema, each));
      cursor = this.#log.cursor;
      sentVersion = this.#version;
      yield response;
      await pause(MIN_MESSAGE_GAP_MS, signal);
    }
  }

  async *#subscribeToLoad(minGapMs: number, signal: AbortSignal): AsyncGenerator<SubscribeResponse> {
    const gapMs = Math.min(Math.max(minGapMs, MIN_MESSAGE_GAP_MS), MAX_GAP_MS);
    let storedChanges = this.#storedChanges;
    while (!signal.aborted && !this.#closed) {
      const [{ load }, version] = [this.#log, this.#version];
      const hasStored = storedChanges !== this.#storedChanges;
      storedChanges = this.#storedChanges;
      yield create(SubscribeResponseSchema, { load, hasStored });
      await pause(gapMs, signal);
      await this.#changes.until(() => this.#version !== version || this.#closed, { signal });
      const isUrgent = (): boolean =>
        this.#closed || REQUEST_MEASURES.some((name) => this.#log.load[name] !== load[name]);
      await this.#changes.until(isUrgent, { signal, timeoutMs: PROGRESS_GAP_MS });
    }
  }
}
