import type { Address } from "../common/address.js";
import { Code, invalid, StatorError } from "../common/stator-error.js";
import { parseEndpoint, serviceNameOf } from "../discovery/endpoint.js";
import { MemoryRegistry } from "../discovery/memory-registry.js";
import { RegisterServer } from "../discovery/register-server.js";
import type { Instance } from "../gen/stator/v1/register_pb.js";
import { drainInstance } from "../mesh/drain-instance.js";
import type { Mesh } from "../mesh/mesh.js";
import type { Peer } from "../mesh/peer.js";
import { PeerSet } from "../mesh/peer-set.js";
import type { ListenOptions, Service } from "../mesh/service.js";
import type { GenerateHandler } from "../rpc/generate/types.js";
import { GrpcServer } from "../rpc/grpc-server.js";
import { withStandardServices } from "../rpc/reflection.js";
import { checkRank } from "./rank-roster.js";

export interface HeadOptions {
  endpoint: string;
  size: number;
  listen: ListenOptions;
  /** Where ranks join. A port of 0 is any. */
  handshake: Address;
}

/**
 * Makes one worker out of several. Ranks are ordinary workers that join its own little registry, and it lists them in
 * one record of the mesh's. Gateways then call each rank directly, so no token passes through here.
 */
export class DataParallelHead {
  service!: Service;
  handshakePort = 0;
  readonly ranks: PeerSet;
  readonly #registry = new MemoryRegistry();
  #announced = "";

  private constructor(
    private readonly mesh: Mesh,
    private readonly options: HeadOptions,
  ) {
    const link = { security: mesh.security.client, logger: mesh.logger };
    this.ranks = new PeerSet(this.#registry, parseEndpoint(options.endpoint).namespace, link);
  }

  static async listen(mesh: Mesh, options: HeadOptions): Promise<DataParallelHead> {
    const head = new DataParallelHead(mesh, options);
    const service = await mesh.listen(options.endpoint, head.#generate, {
      ...options.listen,
      onDrain: (timeoutMs) => head.#drainRanks(timeoutMs),
    });
    head.service = service;
    const registerServer = new RegisterServer(head.#registry, service.id, undefined, {
      admit: (instance) => head.#admit(instance),
    });
    const handshake = new GrpcServer(
      withStandardServices([registerServer.binding], service.health),
      mesh.logger,
      undefined,
      mesh.security.server,
    );
    head.handshakePort = await handshake.listen(options.handshake.host, options.handshake.port);
    head.ranks.changes.listen(() => head.#announce());
    void service.closed.then(async () => {
      registerServer.close();
      head.ranks.close();
      await handshake.close();
    });
    return head;
  }

  /** The head lists its ranks under its own service's identity, so they must belong to that service. */
  #admit(instance: Instance): void {
    const own = serviceNameOf(this.options.endpoint);
    checkRank(
      instance,
      this.options.size,
      [...this.ranks].filter((rank) => rank.present),
    );
    if (serviceNameOf(instance.endpoint) !== own)
      throw invalid("a rank's endpoint", `must be of the service ${own}`, instance.endpoint);
  }

  get #ready(): Peer[] {
    return [...this.ranks].filter((rank) => rank.ready).sort((a, b) => a.rank! - b.rank!);
  }

  /** Forwards to the least busy rank, for callers that do not dial ranks themselves. */
  readonly #generate: GenerateHandler = (start, { signal }) => {
    const [idlest] = this.#ready.sort((a, b) => a.openRequests - b.openRequests);
    if (!idlest) throw new StatorError(Code.Unavailable, `${this.service.id} has no ready rank`);
    return idlest.generate(start, signal);
  };

  #announce(): void {
    const ready = this.#ready.map(({ instance }) => instance);
    const [first] = ready;
    // Every rank is listed with the one card, so that has only the adapters that all of them have.
    const adapters = (first?.card?.adapters ?? []).filter(({ name, digest }) =>
      ready.every(({ card }) => card!.adapters.some((own) => own.name === name && own.digest === digest)),
    );
    const ids = [...ready.map(({ id }) => id), ...adapters.map(({ name, digest }) => `${name}=${digest}`)].join();
    if (ids === this.#announced) return;
    this.#announced = ids;
    const ranks = ready.map(({ id, dataParallel, address, kvTransferAddress, pid }) => ({
      rank: dataParallel!.rank!,
      instanceId: id,
      address,
      kvTransferAddress,
      pid,
    }));
    // Caches are sized by each host's memory, and the record can promise only the smallest.
    const contextLength = Math.min(...ready.map(({ card }) => card!.contextLength));
    const card = first && { ...first.card!, contextLength, adapters };
    void this.service.announce(card, {
      dataParallel: { size: this.options.size, ranks },
      remotePrefill: first?.remotePrefill,
    });
  }

  /** Draining the head drains the whole worker, on every host. */
  #drainRanks(timeoutMs: number): Promise<unknown> {
    const { client } = this.mesh.security;
    // Failures are ignored: a rank that cannot be reached has left, or its own supervisor will stop it.
    return Promise.allSettled([...this.ranks].map(({ instance }) => drainInstance(instance, client, timeoutMs)));
  }
}
