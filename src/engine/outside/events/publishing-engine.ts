import { invalid, messageOf } from "../../../common/stator-error.js";
import { type EngineFacts, type OutsideContext, OutsideEngine } from "../outside-engine.js";
import { BlockMap } from "./block-map.js";
import type { VllmEvent } from "./event-batch.js";
import { EventFeed, type EventSource } from "./event-feed.js";

/** Neither server tells its own. These are a usual batch, and the prompts of two of the largest usual steps. */
export const CAPACITY = { slots: 256, backlogTokens: 32_768 };

/** An engine that publishes KV events over ZeroMQ in vLLM's encoding, which SGLang has too. */
export abstract class PublishingEngine extends OutsideEngine {
  /** Undefined if its events cannot be followed. */
  protected blocks: BlockMap | undefined;
  #feed: EventFeed | undefined;

  constructor(
    context: OutsideContext,
    facts: EngineFacts,
    protected readonly totalBlocks: number,
  ) {
    super(context, facts);
  }

  /** Where its events are, or the reason why they cannot be followed. `given` is what the options say. */
  protected abstract findEvents(given: EventSource | undefined): Promise<EventSource | string>;

  /** An event as vLLM would have sent it. */
  protected translate(event: VllmEvent): VllmEvent {
    return event;
  }

  override async start(): Promise<void> {
    const obstacle = await this.#followEvents();
    if (obstacle) this.context.logger.warn({}, `${obstacle}. Routing to this worker is approximate`);
    this.reportsCache = !obstacle;
    await super.start();
  }

  override async close(): Promise<void> {
    this.#feed?.close();
    await super.close();
  }

  /** Subscribes, or returns the reason why that is impossible. */
  async #followEvents(): Promise<string | undefined> {
    const { http, sockets, logger } = this.context;
    const source = await this.findEvents(sockets.events ? { ...sockets, events: sockets.events } : undefined);
    if (typeof source === "string") return source;
    const zeromq = await import("zeromq").catch(messageOf);
    if (typeof zeromq === "string") return `${http.name}'s KV events need the package zeromq: ${zeromq.split("\n")[0]}`;
    const blocks = new BlockMap(this.facts.blockSize!, 2 * this.totalBlocks);
    const onEvents = (events: VllmEvent[]): void =>
      this.report(blocks.apply(events.map((each) => this.translate(each))));
    const warn = (message: string, cause?: string): void => logger.warn({ cause }, message);
    const feed = new EventFeed(zeromq, source, { onEvents, warn }, http.name);
    [this.blocks, this.#feed] = [blocks, feed];
    await feed.start().catch((error) => {
      throw invalid("--engine-events", `must be an address that ZeroMQ can dial (${messageOf(error)})`, source.events);
    });
    return undefined;
  }
}
