import type * as ZeroMq from "zeromq";
import { settlesWithin } from "../../../common/abort.js";
import { messageOf } from "../../../common/stator-error.js";
import { Reminder } from "../../../telemetry/reminder.js";
import { decodeBatch, type VllmEvent } from "./event-batch.js";

const SOCKET_TIMEOUT_MS = 2000;
const SOCKET_OPTIONS = { linger: 0, ipv6: true, maxMessageSize: 2 ** 26, receiveHighWaterMark: 1000 };
const END_OF_REPLAY = -1n;
/** Sent when events are lost, since any block may have been evicted meanwhile. */
const LOSS: VllmEvent[] = [{ type: "AllBlocksCleared" }];

/** ZeroMQ addresses to dial. */
export interface EventSource {
  events: string;
  replay: string | undefined;
}

/** Gives vLLM's KV events once each and in order. Where some are lost for good, it says that the cache was cleared. */
export class EventFeed {
  readonly #socket: ZeroMq.Subscriber;
  #next = 0n;
  #lastPublished = -1n;
  readonly #reminder = new Reminder();

  constructor(
    private readonly zeromq: typeof ZeroMq,
    private readonly source: EventSource,
    private readonly hooks: { onEvents(events: VllmEvent[]): void; warn(message: string, cause?: string): void },
    private readonly serverName = "vLLM",
  ) {
    this.#socket = new zeromq.Subscriber(SOCKET_OPTIONS);
  }

  /** Resolves once it has what vLLM can replay. */
  async start(): Promise<void> {
    const connected = new Promise((resolve) => this.#socket.events.on("handshake", resolve));
    this.#socket.subscribe();
    this.#socket.connect(this.source.events);
    const warn = (): void =>
      this.#warn(`cannot reach ${this.serverName}'s KV events at ${this.source.events}; will keep trying`);
    if (!(await settlesWithin(connected, SOCKET_TIMEOUT_MS))) warn();
    // ZeroMQ reconnects by itself, for ever and in silence.
    if (!this.#socket.closed) this.#socket.events.on("connect:retry", warn);
    await this.#replay();
    this.#follow().catch((error) => this.#warn(`${this.serverName}'s KV events have stopped`, error));
  }

  close(): void {
    this.#socket.close();
  }

  async #follow(): Promise<void> {
    for await (const frames of this.#socket) {
      const sequence = sequenceOf(frames);
      if (sequence === undefined) continue;
      if (sequence <= this.#lastPublished) {
        // The engine has restarted.
        this.#next = 0n;
        this.hooks.onEvents(LOSS);
      }
      this.#lastPublished = sequence;
      if (sequence > this.#next) await this.#replay();
      this.#take(sequence, frames.at(-1)!);
    }
  }

  async #replay(): Promise<void> {
    if (!this.source.replay) return;
    // A socket for each replay, so that the rest of one that timed out is never taken for the next.
    const timeouts = { sendTimeout: SOCKET_TIMEOUT_MS, receiveTimeout: SOCKET_TIMEOUT_MS };
    const socket = new this.zeromq.Dealer({ ...SOCKET_OPTIONS, ...timeouts });
    try {
      socket.connect(this.source.replay);
      const from = Buffer.alloc(8);
      from.writeBigInt64BE(this.#next);
      await socket.send(["", from]);
      for await (const frames of socket) {
        const sequence = sequenceOf(frames) ?? END_OF_REPLAY;
        if (sequence === END_OF_REPLAY || this.#socket.closed) return;
        this.#take(sequence, frames.at(-1)!);
      }
    } catch (error) {
      this.#warn(`cannot replay ${this.serverName}'s KV events from ${this.source.replay}`, error);
    } finally {
      socket.close();
    }
  }

  #take(sequence: bigint, payload: Uint8Array): void {
    if (sequence < this.#next) return;
    if (sequence > this.#next) this.hooks.onEvents(LOSS);
    this.#next = sequence + 1n;
    let events = LOSS;
    try {
      events = decodeBatch(payload);
    } catch (error) {
      this.#warn(`cannot read a KV event from ${this.serverName}`, error);
    }
    this.hooks.onEvents(events);
  }

  #warn(message: string, error?: unknown): void {
    if (this.#socket.closed || !this.#reminder.isDue(message)) return;
    this.hooks.warn(message, error === undefined ? undefined : messageOf(error).slice(0, 500));
  }
}

/** Counts frames from the end, since only some versions begin a replayed message with its topic. */
function sequenceOf(frames: Buffer[]): bigint | undefined {
  const frame = frames.at(-2);
  return frame?.length === 8 ? frame.readBigInt64BE() : undefined;
}
