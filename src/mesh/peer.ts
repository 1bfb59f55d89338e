import { onAbort, pause, withAbortScope } from "../common/abort.js";
import { Backoff } from "../common/backoff.js";
import { Code, messageOf, StatorError } from "../common/stator-error.js";
import { serviceNameOf } from "../discovery/endpoint.js";
import { Health, HealthCheckResponse_ServingStatus as Status } from "../gen/health/v1/health_pb.js";
import type { Output } from "../gen/stator/v1/generate_pb.js";
import type { Instance } from "../gen/stator/v1/register_pb.js";
import { withAnswerDeadline } from "../rpc/answer-deadline.js";
import { ConnectionLost, GenerateClient } from "../rpc/generate/client.js";
import type { StartInit } from "../rpc/generate/types.js";
import {
  type Channel,
  type ChannelOptions,
  type ClientSecurity,
  DEFAULT_PEER_TIMEOUT_MS,
  GrpcChannel,
} from "../rpc/grpc-channel.js";
import type { Logger } from "../telemetry/logger.js";
import { Reminder } from "../telemetry/reminder.js";

/** How often a peer that has no health service is probed. */
const PROBE_INTERVAL_MS = 1000;

/** `connecting` lasts until the first attempt succeeds or fails. `refusing` is reachable but loading or draining. */
export type PeerState = "connecting" | "ready" | "refusing" | "unreachable";

export interface PeerOptions {
  peerTimeoutMs?: number | undefined;
  security?: ClientSecurity | undefined;
  /** For a peer that is dialled by address, and has no record to name its service. */
  services?: readonly string[] | undefined;
  logger: Logger;
  /** Defaults to gRPC over TCP. */
  dial?: (address: string, options: ChannelOptions) => Channel;
}

/** This process's link to one instance. It watches the instance's health itself, so it knows before the registry does. */
export class Peer {
  state: PeerState = "connecting";
  /** For a rank: the id of the data-parallel worker that it is part of. */
  headId: string | undefined;
  #channel!: Channel;
  #hasAnswered = false;
  #client: GenerateClient | undefined;
  #confirmation: Promise<void> | undefined;
  #reminder = new Reminder();
  readonly #retired = new AbortController();

  constructor(
    public instance: Instance,
    private readonly options: PeerOptions,
    private readonly onStateChange: () => void,
  ) {
    void this.#watchHealth();
  }

  get id(): string {
    return this.instance.id;
  }

  /** The id that users know it by. */
  get workerId(): string {
    return this.headId ?? this.id;
  }

  get rank(): number | undefined {
    return this.instance.dataParallel?.rank;
  }

  /** Whether it only stands for its ranks, which are peers of their own. */
  get isHead(): boolean {
    return this.instance.dataParallel !== undefined && this.rank === undefined;
  }

  /** For messages. A gateway that is dialled by address has no id. */
  get name(): string {
    return this.id || this.instance.address;
  }

  /** For calls other than Generate. It is replaced after a failure, so do not keep it. */
  get channel(): Channel {
    return this.#channel;
  }

  get ready(): boolean {
    return this.state === "ready" && this.instance.failure === "";
  }

  /** False once neither the registry nor this process can vouch for it. */
  get present(): boolean {
    return !this.instance.unconfirmed || this.state === "ready" || this.state === "refusing";
  }

  /** Requests that this process has open on it. */
  get openRequests(): number {
    return this.#client?.openRequests ?? 0;
  }

  /** Whether `id` is its own or, for a rank, its worker's. */
  isNamed(id: string): boolean {
    return id === this.id || id === this.headId;
  }

  generate(start: StartInit, signal?: AbortSignal): AsyncIterable<Output> {
    if (this.#retired.signal.aborted) throw new StatorError(Code.Unavailable, `${this.name} has left the mesh`);
    if (!this.#client || this.#client.closed) this.#client = new GenerateClient(this.#channel, this.name);
    return this.#client.generate(start, signal);
  }

  /**
   * Resolves once the instance has answered, and throws UNAVAILABLE if it does not. Peers that fall silent together,
   * as with one host or one partition, are each `ready` until their own timeouts. A request that has just lost one
   * calls this before it tries the next, so that those it never reached do not count against its failovers.
   */
  confirmAlive(): Promise<void> {
    this.#confirmation ??= this.#checkHealth().finally(() => {
      this.#confirmation = undefined;
    });
    return this.#confirmation;
  }

  /** For retry loops: logs a fault at once, and then once a minute while it lasts. */
  warn(fault: string, error: unknown): void {
    const fields = { address: this.instance.address, cause: messageOf(error) };
    if (this.#reminder.isDue(fault)) this.options.logger.warn(fields, fault);
  }

  /** Takes no more requests, and lets the open ones finish. */
  retire(): void {
    this.#retired.abort();
    this.state = "unreachable";
    this.#client?.closeWhenIdle();
  }

  /** Fails the open requests too. */
  close(): void {
    this.retire();
    this.#client?.close();
  }

  async #checkHealth(): Promise<void> {
    try {
      await this.#channel
        .client(Health)
        .check({}, { timeoutMs: this.options.peerTimeoutMs ?? DEFAULT_PEER_TIMEOUT_MS });
    } catch (cause) {
      if (StatorError.from(cause).code === Code.Unimplemented) return;
      throw new StatorError(Code.Unavailable, `cannot reach ${this.name}: ${messageOf(cause)}`, { cause });
    }
  }

  async #watchHealth(): Promise<void> {
    const {
      peerTimeoutMs = DEFAULT_PEER_TIMEOUT_MS,
      security,
      dial = (address, options) => new GrpcChannel(address, options),
    } = this.options;
    const { signal: retired } = this.#retired;
    const { endpoint } = this.instance;
    const services = endpoint ? [serviceNameOf(endpoint)] : this.options.services;
    const backoff = new Backoff(50, 1000);
    while (!retired.aborted) {
      // A new channel each time, since a connection attempt across a partition can hang for minutes.
      const channel = dial(this.instance.address, { peerTimeoutMs, security, services, instanceId: this.id });
      this.#channel = channel;
      const ignoreRetirement = onAbort(retired, () => channel.close());
      try {
        await this.#followStatus(channel, peerTimeoutMs, () => backoff.reset());
      } catch (error) {
        if (retired.aborted) return;
        // The registry's lapsed record of an instance that this process never reached is no news.
        if (this.#hasAnswered || !this.instance.unconfirmed) this.warn(`cannot reach ${this.name}`, error);
        // A stream that was opened as the connection broke is still waiting to connect, which keepalive does not end.
        if (this.state === "unreachable") this.#client?.close(new ConnectionLost(this.name, error));
        this.#setState("unreachable");
      }
      await pause(backoff.nextDelayMs(), retired);
      ignoreRetirement();
      channel.close();
    }
  }

  async #followStatus(channel: Channel, timeoutMs: number, onAnswer: () => void): Promise<void> {
    const { signal: retired } = this.#retired;
    while (!retired.aborted) {
      try {
        return await withAbortScope(retired, async (scope) => {
          const statuses = channel.client(Health).watch({}, { signal: scope.signal });
          for await (const { status } of withAnswerDeadline(statuses, scope, timeoutMs)) {
            onAnswer();
            this.#setState(status === Status.SERVING ? "ready" : "refusing");
          }
        });
      } catch (error) {
        if (StatorError.from(error).code !== Code.Unimplemented) throw error;
        // Even a refusal shows that the server is alive.
        this.#setState("ready");
        await pause(PROBE_INTERVAL_MS, retired);
      }
    }
  }

  #setState(state: PeerState): void {
    if (state === this.state || this.#retired.signal.aborted) return;
    if (state !== "unreachable") this.#hasAnswered = true;
    if (this.state === "unreachable") this.#reminder = new Reminder();
    this.state = state;
    this.onStateChange();
  }
}
