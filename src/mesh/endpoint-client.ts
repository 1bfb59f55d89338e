import { Code, quote, StatorError } from "../common/stator-error.js";
import { type Output, StartSchema } from "../gen/stator/v1/generate_pb.js";
import type { Instance } from "../gen/stator/v1/register_pb.js";
import { type StartInit, sendable } from "../rpc/generate/types.js";
import type { Peer } from "./peer.js";
import type { PeerSet } from "./peer-set.js";

export interface CallOptions {
  /** Cancels the request. So does leaving the loop over its outputs. */
  signal?: AbortSignal | undefined;
}

export interface WaitOptions {
  /** Without it, the wait has no limit. */
  timeoutMs?: number;
  signal?: AbortSignal;
}

/** Calls the instances of one endpoint. An answer's last output has a `finish`; a failure is thrown as a StatorError. */
export class EndpointClient {
  #turn = 0;

  /** Use `Mesh.client`. */
  constructor(
    readonly endpoint: string,
    private readonly peers: PeerSet,
  ) {}

  /** The instances that take requests now. */
  get instances(): Instance[] {
    return this.#ready().map(({ instance }) => instance);
  }

  /** Resolves to the ready instances once there are at least `count`. */
  async waitForInstances(count = 1, options: WaitOptions = {}): Promise<Instance[]> {
    if (await this.peers.changes.until(() => this.#ready().length >= count, options)) return this.instances;
    options.signal?.throwIfAborted();
    const message = `${this.endpoint} has ${this.#ready().length} of ${count} instances after ${options.timeoutMs} ms`;
    throw new StatorError(Code.DeadlineExceeded, message);
  }

  roundRobin(start: StartInit, options?: CallOptions): AsyncIterable<Output> {
    return this.#call((ready) => ready[this.#turn++ % ready.length], "no ready instance", start, options);
  }

  random(start: StartInit, options?: CallOptions): AsyncIterable<Output> {
    return this.#call((ready) => ready[Math.floor(Math.random() * ready.length)], "no ready instance", start, options);
  }

  direct(instanceId: string, start: StartInit, options?: CallOptions): AsyncIterable<Output> {
    const lack = `no ready instance ${quote(instanceId)}`;
    return this.#call((ready) => ready.find(({ id }) => id === instanceId), lack, start, options);
  }

  async *#call(
    choose: (ready: Peer[]) => Peer | undefined,
    lack: string,
    start: StartInit,
    options: CallOptions = {},
  ): AsyncGenerator<Output> {
    const peer = choose(this.#ready());
    if (!peer) throw new StatorError(Code.Unavailable, `${this.endpoint} has ${lack}`);
    yield* peer.generate(sendable(StartSchema, start, Code.InvalidArgument), options.signal);
  }

  #ready(): Peer[] {
    return [...this.peers].filter((peer) => peer.ready && !peer.headId && peer.instance.endpoint === this.endpoint);
  }
}
