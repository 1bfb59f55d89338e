import { onAbort, pause, withAbortScope } from "../common/abort.js";
import { recentWaking, setAwakeTimeout } from "../common/awake-timer.js";
import { Backoff } from "../common/backoff.js";
import { Code, messageOf, StatorError } from "../common/stator-error.js";
import { serviceNameOf } from "../discovery/endpoint.js";
import { Health, HealthCheckResponse_ServingStatus as Status } from "../gen/health/v1/health_pb.js";
import type { Instance } from "../gen/stator/v1/register_pb.js";
import { withAnswerDeadline } from "../rpc/answer-deadline.js";
import { type Call, type CallObserver, ConnectionLost, GenerateClient } from "../rpc/generate/client.js";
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
const REWATCH_MS = 20;
/** Enough for a registry to drop the record of an instance that has gone. */
const QUIET_REDIALS = 60;

/** `connecting` lasts until the first attempt succeeds or fails. `refusing` is reachable but loading or draining. */
export type PeerState = "connecting" | "ready" | "refusing" | "unreachable";

/** Why a worker whose health says SERVING is avoided. A slow one is still used when no other will do. */
export interface SetAside {
  reason: "hung" | "failing" | "slow";
  cause: string;
  /** On `awakeNow`'s clock. */
  at: number;
}

export interface PeerOptions {
  peerTimeoutMs?: number | undefined;
  security?: ClientSecurity | undefined;
  /** For a peer that is dialled by address, and has no record to name its service. */
  services?: readonly string[] | undefined;
  logger: Logger;
  /** The least time between two attempts to reach it again. */
  redialMs?: () => number;
  /** Defaults to gRPC over TCP. */
  dial?: (address: string, options: ChannelOptions) => Channel;
}

/** This process's link to one instance. It watches the instance's health itself, so it knows before the registry does. */
export class Peer {
  state: PeerState = "connecting";
  /** For a rank: the id of the data-parallel worker that it is part of. */
  headId: string | undefined;
  #channel: Channel;
  /** Ends the health watch on `#channel`. */
  #watch: AbortController | undefined;
  #setAside: SetAside | undefined;
  #lastAnswer: PeerState | undefined;
  #client: GenerateClient | undefined;
  #confirmation: Promise<void> | undefined;
  #reminder = new Reminder();
  readonly #retired = new AbortController();

  constructor(
    public instance: Instance,
    private readonly options: PeerOptions,
    private readonly onStateChange: () => void,
    /** If false, it has no connection until it is called, and is taken to be ready for as long as it is listed. */
    readonly isWatched = true,
  ) {
    this.#channel = this.#dial();
    onAbort(this.#retired.signal, () => this.#channel.close());
    if (isWatched) void this.#watchHealth();
    else this.state = "ready";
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
    const isUsable = !this.#setAside || this.#setAside.reason === "slow";
    return this.state === "ready" && this.instance.failure === "" && isUsable;
  }

  get setAside(): SetAside | undefined {
    return this.#setAside;
  }

  set setAside(setAside: SetAside | undefined) {
    this.#setAside = setAside;
    this.onStateChange();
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

  generate(start: StartInit, signal?: AbortSignal, observer?: CallObserver): Call {
    if (this.#retired.signal.aborted) throw new StatorError(Code.Unavailable, `${this.name} has left the mesh`);
    if (!this.#client || this.#client.closed) this.#client = new GenerateClient(this.#channel, this.name);
    return this.#client.generate(start, signal, observer);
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
    const { peerTimeoutMs = DEFAULT_PEER_TIMEOUT_MS } = this.options;
    const [watch, client, check] = [this.#watch, this.#client, new AbortController()];
    const timer = setAwakeTimeout(() => {
      // Behind a proxy that answers pings itself, this is the only sign that the instance is frozen.
      const silence = new StatorError(Code.Unavailable, `no answer within ${peerTimeoutMs} ms`);
      for (const call of [check, watch]) call?.abort(silence);
      client?.close(new ConnectionLost(this.name, silence));
    }, peerTimeoutMs);
    try {
      await this.#channel.client(Health).check({}, { signal: check.signal });
    } catch (cause) {
      if (StatorError.from(cause).code === Code.Unimplemented) return;
      throw new StatorError(Code.Unavailable, `cannot reach ${this.name}: ${messageOf(cause)}`, { cause });
    } finally {
      timer.clear();
    }
  }

  #dial(): Channel {
    const { peerTimeoutMs = DEFAULT_PEER_TIMEOUT_MS, security, dial = dialGrpc } = this.options;
    const { endpoint, address } = this.instance;
    const services = endpoint ? [serviceNameOf(endpoint)] : this.options.services;
    return dial(address, { peerTimeoutMs, security, services, instanceId: this.id });
  }

  async #watchHealth(): Promise<void> {
    const { peerTimeoutMs = DEFAULT_PEER_TIMEOUT_MS, redialMs } = this.options;
    const { signal: retired } = this.#retired;
    const backoff = new Backoff(50, 1000);
    while (!retired.aborted) {
      try {
        await this.#followStatus(this.#channel, peerTimeoutMs, () => backoff.reset());
      } catch (error) {
        if (retired.aborted) return;
        // After this process's own pause, only a new connection can tell whether the instance is there.
        if (backoff.failures > 0 || !this.#lastAnswer || recentWaking() === undefined)
          this.#lose(error, backoff.failures);
      }
      if (retired.aborted) return;
      // A failed channel keeps dialling by itself, and across a partition can hang for minutes. A new one waits for a call.
      this.#channel.close();
      this.#channel = this.#dial();
      const leastMs = this.state === "unreachable" ? (redialMs?.() ?? 0) * (0.5 + Math.random()) : 0;
      await pause(Math.max(backoff.nextDelayMs(), leastMs), retired);
    }
  }

  #lose(error: unknown, failures: number): void {
    // An instance that was draining, or whose record had lapsed before this process reached it, is expected to be gone.
    const isExpected = this.#lastAnswer === "refusing" || (!this.#lastAnswer && this.instance.unconfirmed);
    if (!isExpected || failures >= QUIET_REDIALS) this.warn(`cannot reach ${this.name}`, error);
    // A stream that was opened as the connection broke is still waiting to connect, which keepalive does not end.
    if (this.state === "unreachable") this.#client?.close(new ConnectionLost(this.name, error));
    this.#setState("unreachable");
  }

  async #followStatus(channel: Channel, timeoutMs: number, onAnswer: () => void): Promise<void> {
    const { signal: retired } = this.#retired;
    while (!retired.aborted) {
      let wasAnswered = false;
      try {
        return await withAbortScope(retired, async (scope) => {
          this.#watch = scope;
          const statuses = channel.client(Health).watch({}, { signal: scope.signal });
          for await (const { status } of withAnswerDeadline(statuses, scope, timeoutMs)) {
            wasAnswered = true;
            onAnswer();
            this.#setState(status === Status.SERVING ? "ready" : "refusing");
          }
        });
      } catch (error) {
        // A proxy may cut every stream after a while, as Envoy does, and leave the connection open.
        const wasCut = wasAnswered && channel.connected && error !== this.#watch!.signal.reason;
        const lacksHealth = StatorError.from(error).code === Code.Unimplemented;
        if (!wasCut && !lacksHealth) throw error;
        // Even a refusal shows that the server is alive.
        if (lacksHealth) this.#setState("ready");
        await pause(lacksHealth ? PROBE_INTERVAL_MS : REWATCH_MS, retired);
      }
    }
  }

  #setState(state: PeerState): void {
    if (state === this.state || this.#retired.signal.aborted) return;
    if (state !== "unreachable") this.#lastAnswer = state;
    if (this.state === "unreachable") this.#reminder = new Reminder();
    this.state = state;
    this.onStateChange();
  }
}

function dialGrpc(address: string, options: ChannelOptions): Channel {
  return new GrpcChannel(address, options);
}
