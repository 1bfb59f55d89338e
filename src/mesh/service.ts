import { randomBytes } from "node:crypto";
import { create, type MessageInitShape } from "@bufbuild/protobuf";
import { pause, settlesWithin } from "../common/abort.js";
import { advertisedAddress, formatAddress, hostOf } from "../common/address.js";
import { Notifier } from "../common/notifier.js";
import type { Siblings } from "../common/siblings.js";
import { checkInstance, MAX_NAME_LENGTH } from "../discovery/check-instance.js";
import { type Endpoint, formatEndpoint } from "../discovery/endpoint.js";
import type { Lease, Registry } from "../discovery/registry.js";
import { ControlService } from "../gen/stator/v1/control_pb.js";
import type { ModelCardSchema } from "../gen/stator/v1/model_card_pb.js";
import { InstanceSchema, Role } from "../gen/stator/v1/register_pb.js";
import { ActiveRequests } from "../rpc/active-requests.js";
import { GenerateServer } from "../rpc/generate/server.js";
import type { GenerateHandler } from "../rpc/generate/types.js";
import { GrpcServer } from "../rpc/grpc-server.js";
import { HealthState } from "../rpc/health.js";
import { withStandardServices } from "../rpc/reflection.js";
import { bind, type ServiceBinding } from "../rpc/service-binding.js";
import type { MeshSecurity } from "../security/mesh-security.js";
import type { Logger } from "../telemetry/logger.js";
import { mergeMetrics } from "../telemetry/merge-metrics.js";
import { type Metric, renderMetrics } from "../telemetry/metrics.js";
import { instanceMetrics } from "./instance-metrics.js";
import { MetricsServer } from "./metrics-server.js";

export const DEFAULT_DRAIN_TIMEOUT_MS = 30_000;
export const DEFAULT_MAX_REQUESTS = 10_000;
const MAX_FAILURE_LENGTH = 2000;
/** Long enough for every watcher to see a record before it goes. */
const FAILURE_NOTICE_MS = 1000;

/** A ModelCard in which any field may be left out. */
export type ModelCardInit = MessageInitShape<typeof ModelCardSchema>;

/** The parts of an instance's record that only some roles have. */
export type InstanceDetails = Pick<
  MessageInitShape<typeof InstanceSchema>,
  "kvTransferAddress" | "remotePrefill" | "dataParallel" | "isPlanner"
>;

export interface ListenOptions {
  /** Defaults to 127.0.0.1. Off loopback, the mesh needs mutual TLS, a join token or `insecure`. */
  host?: string | undefined;
  /** Defaults to any free port. */
  port?: number | undefined;
  /** The HOST or HOST:PORT that peers dial, where it is not the one that is bound. */
  advertise?: string | undefined;
  /** Serves /metrics, /health and /live over HTTP on this port too. 0 is any. */
  metricsPort?: number | undefined;
  /** Defaults to `host`. */
  metricsHost?: string | undefined;
  /** Defaults to the component's name with a random suffix. */
  id?: string | undefined;
  role?: Role | undefined;
  /** Past this many open requests, new ones get RESOURCE_EXHAUSTED. */
  maxRequests?: number | undefined;
  /** How long a drain waits for open requests before it hands them to other instances. */
  drainTimeoutMs?: number | undefined;
  /** Drains whatever else belongs to the instance. The port stays open until it resolves. */
  onDrain?: ((timeoutMs: number) => Promise<unknown>) | undefined;
  /** More gRPC services for the same port. */
  services?: readonly ServiceBinding[] | undefined;
  /** Whether `services` has IndexService. */
  servesIndex?: boolean | undefined;
  /** Counts to show in `stator status`. */
  stats?: (() => Record<string, number>) | undefined;
}

export function newInstanceId(component: string): string {
  return `${component.slice(0, 48)}-${randomBytes(4).toString("hex")}`;
}

/** One instance of an endpoint: its port, its open requests and its place in the registry. */
export class Service {
  readonly id: string;
  /** The HOST:PORT that peers dial. */
  address = "";
  /** The same for scrapers. Empty without a metrics port. */
  metricsAddress = "";
  /** A role adds its own. */
  readonly metrics: Metric[];
  readonly health = new HealthState();
  readonly requests: ActiveRequests;
  /** Resolves when a drain begins, whoever asked for it. */
  readonly draining: Promise<unknown>;
  /** Resolves when the service has drained and its port is closed. */
  readonly closed: Promise<unknown>;
  readonly #generate: GenerateServer;
  readonly #server: GrpcServer;
  #metricsServer: MetricsServer | undefined;
  #modelName = "";
  #renderShared: (() => Promise<string>) | undefined;
  readonly #changes = new Notifier();
  #lease: Lease | undefined;
  #phase: "open" | "draining" | "closing" | "closed" = "open";
  #hasFailed = false;

  /** Use `Mesh.serve` or `Mesh.listen`. */
  constructor(
    private readonly endpoint: Endpoint,
    handler: GenerateHandler,
    private readonly options: ListenOptions,
    private readonly mesh: { registry: Registry; security: MeshSecurity; logger: Logger },
  ) {
    mesh.security.checkServes(endpoint);
    this.id = options.id ?? newInstanceId(endpoint.component);
    this.requests = new ActiveRequests(this.id, options.maxRequests ?? DEFAULT_MAX_REQUESTS);
    this.metrics = instanceMetrics(this, (Role[options.role ?? Role.WORKER] ?? "").toLowerCase());
    this.#generate = new GenerateServer(handler, this.requests, mesh.logger);
    const bindings = [this.#generate.binding, this.#controlBinding(), ...(options.services ?? [])];
    this.#server = new GrpcServer(
      withStandardServices(bindings, this.health),
      mesh.logger,
      this.id,
      mesh.security.server,
    );
    this.draining = this.#changes.until(() => this.#phase !== "open");
    this.closed = this.#changes.until(() => this.#phase === "closed");
  }

  /** Opens the port. Health says NOT_SERVING until `announce`. */
  async open(): Promise<void> {
    const { host = "127.0.0.1", advertise } = this.options;
    const port = await this.#server.listen(host, this.options.port ?? 0);
    this.address = advertisedAddress({ host, port }, advertise);
    if (this.options.metricsPort === undefined) return;
    this.#metricsServer = new MetricsServer(this.renderMetrics, () => this.health.serving, this.mesh.logger);
    const metricsPort = await this.#metricsServer.listen(this.options.metricsHost ?? host, this.options.metricsPort);
    this.metricsAddress = formatAddress({ host: hostOf(this.address), port: metricsPort });
  }

  /** In Prometheus's text format. An instance that has a model labels every series with it. */
  readonly renderMetrics = (): Promise<string> =>
    this.#renderShared?.() ?? renderMetrics(this.metrics, this.#modelName ? { model: this.#modelName } : {});

  /** From now on its metrics are those of all the processes behind one port, with the label `process`. */
  shareMetrics(siblings: Siblings): void {
    const own = (): Promise<string> => renderMetrics(this.metrics, { process: String(siblings.index) });
    const topic = siblings.join<null, string>("metrics", own);
    this.#renderShared = async () => mergeMetrics([await own(), ...(await topic.ask(null))]);
  }

  /**
   * Joins the registry, with a model if gateways are to offer one. Calling it again replaces the model.
   * Throws at once on a bad card. It resolves when the registry has the record, however long that is away.
   */
  announce(model?: ModelCardInit, details: InstanceDetails = {}): Promise<void> {
    const listed = this.#register(model, "", details);
    this.health.serving = this.#phase === "open";
    return listed;
  }

  /** Leaves the registry until the next `announce`. The port stays open, and its health says NOT_SERVING. */
  async withdraw(): Promise<void> {
    this.health.serving = false;
    await this.#lease?.release();
  }

  /** Tells the mesh why this instance cannot serve `modelName`, for gateways to report, and then closes. */
  async fail(modelName: string, cause: string, details: InstanceDetails = {}): Promise<void> {
    this.health.serving = false;
    const card = { name: modelName.slice(-MAX_NAME_LENGTH) || "unnamed" };
    const listed = this.#register(card, cause.slice(0, MAX_FAILURE_LENGTH) || "unknown", details);
    void this.requests.drain(0);
    if (await settlesWithin(listed, FAILURE_NOTICE_MS)) await pause(FAILURE_NOTICE_MS);
    this.#hasFailed = true;
    await this.drain(0);
  }

  /**
   * Leaves discovery, refuses new requests, waits for the open ones, and closes the port.
   * Requests still open after `timeoutMs` end as UNAVAILABLE, and gateways continue them elsewhere.
   * A second call can bring the deadline forward.
   */
  async drain(timeoutMs: number = this.options.drainTimeoutMs ?? DEFAULT_DRAIN_TIMEOUT_MS): Promise<void> {
    if (this.#phase === "open") {
      // After a failure it would read as if someone had asked for the stop.
      if (!this.#hasFailed) this.mesh.logger.info({ requests: this.requests.size }, `${this.id} is draining`);
      this.health.serving = false;
      this.#enter("draining");
    }
    await Promise.all([this.#lease?.release(), this.requests.drain(timeoutMs), this.options.onDrain?.(timeoutMs)]);
    if (this.#phase === "draining") {
      this.#enter("closing");
      this.#generate.endStreams();
      this.health.close();
      await this.#server.close();
      this.#metricsServer?.close();
      this.#enter("closed");
    }
    await this.closed;
  }

  #enter(phase: "draining" | "closing" | "closed"): void {
    this.#phase = phase;
    this.#changes.notify();
  }

  #register(card: ModelCardInit | undefined, failure: string, details: InstanceDetails = {}): Promise<void> {
    const { id, address, metricsAddress } = this;
    this.#modelName = card?.name ?? "";
    const { role = Role.WORKER, servesIndex } = this.options;
    const record = { id, endpoint: formatEndpoint(this.endpoint), address, role, card, pid: process.pid, failure };
    const instance = checkInstance(create(InstanceSchema, { ...record, ...details, metricsAddress, servesIndex }));
    if (this.#phase !== "open") return Promise.resolve();
    this.#lease = this.mesh.registry.register(instance);
    return this.#lease.listed;
  }

  #controlBinding(): ServiceBinding {
    return bind(ControlService, {
      getStatus: () => ({
        activeRequests: this.requests.size,
        draining: this.requests.draining,
        idleMs: this.requests.idleMs,
        isUnused: this.requests.isUnused,
        stats: this.options.stats?.() ?? {},
      }),
      drain: ({ timeoutMs }) => {
        const activeRequests = this.requests.size;
        void this.drain(timeoutMs);
        return { activeRequests };
      },
    });
  }
}
