import { formatEndpoint, parseEndpoint } from "../discovery/endpoint.js";
import { type DiscoveryOptions, openRegistry } from "../discovery/open-registry.js";
import type { Registry } from "../discovery/registry.js";
import type { GenerateHandler } from "../rpc/generate/types.js";
import { MeshSecurity, type SecurityOptions } from "../security/mesh-security.js";
import { createLogger, type Logger } from "../telemetry/logger.js";
import { EndpointClient } from "./endpoint-client.js";
import { PeerSet } from "./peer-set.js";
import { type ListenOptions, type ModelCardInit, Service } from "./service.js";

export interface MeshOptions extends DiscoveryOptions, SecurityOptions {
  /** A peer that is silent for this long counts as dead. Defaults to 4000. */
  peerTimeoutMs?: number | undefined;
  /** A pino logger will do. Defaults to warnings on standard error. */
  logger?: Logger | undefined;
}

export interface ServeOptions extends ListenOptions {
  /** With a model, gateways offer it to their clients. */
  model?: ModelCardInit | undefined;
}

/** Connects this process to a mesh. It returns at once, and keeps trying for as long as the registry is away. */
export function connect(options: MeshOptions = {}): Mesh {
  return new Mesh(options);
}

/** This process's view of a mesh, and the endpoints that it serves there. */
export class Mesh {
  readonly registry: Registry;
  readonly logger: Logger;
  readonly security: MeshSecurity;
  readonly #peerSets = new Map<string, PeerSet>();
  readonly #services = new Set<Service>();

  constructor(private readonly options: MeshOptions) {
    this.logger = options.logger ?? createLogger("stator", "warn");
    this.security = new MeshSecurity(options, this.logger);
    try {
      this.registry = openRegistry({ ...options, security: this.security.client }, this.logger);
    } catch (error) {
      this.security.close();
      throw error;
    }
  }

  /** Serves `dyn://namespace.component.endpoint` on a port of its own, and registers it in the background. */
  async serve(endpoint: string, handler: GenerateHandler, options: ServeOptions = {}): Promise<Service> {
    const service = await this.listen(endpoint, handler, options);
    try {
      void service.announce(options.model);
    } catch (error) {
      await service.drain(0);
      throw error;
    }
    return service;
  }

  /** Like `serve`, but stays out of the registry until `Service.announce`: for a server with a model to load. */
  async listen(endpoint: string, handler: GenerateHandler, options: ListenOptions = {}): Promise<Service> {
    const service = new Service(parseEndpoint(endpoint), handler, options, this);
    try {
      await service.open();
    } catch (error) {
      await service.drain(0);
      throw error;
    }
    this.#services.add(service);
    void service.closed.then(() => this.#services.delete(service));
    return service;
  }

  client(endpoint: string): EndpointClient {
    const parsed = parseEndpoint(endpoint);
    return new EndpointClient(formatEndpoint(parsed), this.peers(parsed.namespace));
  }

  /** Links to every instance of a namespace, shared by all of this mesh's clients. */
  peers(namespace: string): PeerSet {
    if (!this.#peerSets.has(namespace)) this.#peerSets.set(namespace, this.openPeers(namespace));
    return this.#peerSets.get(namespace)!;
  }

  /** The same, for one user, who must close it. */
  openPeers(namespace: string): PeerSet {
    const link = { peerTimeoutMs: this.options.peerTimeoutMs, security: this.security.client, logger: this.logger };
    return new PeerSet(this.registry, namespace, link);
  }

  /** Drains what this process serves, then ends its calls and connections. */
  async close(): Promise<void> {
    await Promise.all([...this.#services].map((service) => service.drain()));
    for (const peers of this.#peerSets.values()) peers.close();
    await this.registry.close();
    this.security.close();
  }
}
