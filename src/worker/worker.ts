import { advertisedAddress, parseAddress } from "../common/address.js";
import type { ProgressListener } from "../common/progress.js";
import { Code, messageOf, StatorError } from "../common/stator-error.js";
import type { EngineListener } from "../engine/engine.js";
import { idleLoad } from "../kv/cache-change.js";
import type { Mesh } from "../mesh/mesh.js";
import type { InstanceDetails, ListenOptions, Service } from "../mesh/service.js";
import type { GenerateHandler } from "../rpc/generate/types.js";
import { GrpcServer } from "../rpc/grpc-server.js";
import { withStandardServices } from "../rpc/reflection.js";
import { RequestStats } from "../telemetry/request-stats.js";
import type { LoadedModel, ModelOptions } from "./engines/definition.js";
import { ENGINES, type EngineName } from "./engines/table.js";
import { KvEventServer } from "./kv-event-server.js";
import { modelFileBinding } from "./model-files.js";
import { TokenWorker } from "./token-worker.js";
import { type KvExchange, openKvExchange } from "./transfer/kv-exchange.js";
import type { PrefixPullMode } from "./transfer/kv-receiver.js";
import { workerMetrics } from "./worker-metrics.js";

export interface WorkerOptions extends ModelOptions {
  engine: EngineName;
  endpoint: string;
  /** Past this many requests that wait for their first token, new ones are refused. */
  maxQueue: number;
  listen: ListenOptions;
  /** 0 is any free port. */
  kvTransferPort: number;
  kvLeaseMs?: number | undefined;
  prefixPull: PrefixPullMode;
  /** Asks gateways to send this worker's prompts to prefill workers. */
  remotePrefill?: InstanceDetails["remotePrefill"];
  /** For a rank of a data-parallel worker. */
  dataParallel?: InstanceDetails["dataParallel"];
  onProgress?: ProgressListener | undefined;
}

/** What exists once the model has loaded. */
interface Serving {
  model: LoadedModel;
  tokens: TokenWorker;
  exchange: KvExchange | undefined;
  transferServer: GrpcServer | undefined;
}

/** The worker role: one engine behind one endpoint, with a second port for KV transfers. */
export class Worker {
  service!: Service;
  readonly #events = new KvEventServer();
  readonly #requestStats = new RequestStats();
  readonly #draining = new AbortController();
  #serving: Serving | undefined;
  #wasListed = false;
  #failure: Error | undefined;

  private constructor(
    private readonly mesh: Mesh,
    private readonly options: WorkerOptions,
  ) {}

  /** Opens the port, so that health checks are answered while the model loads. */
  static async listen(mesh: Mesh, options: WorkerOptions): Promise<Worker> {
    const worker = new Worker(mesh, options);
    worker.service = await mesh.listen(options.endpoint, worker.#generate, {
      ...options.listen,
      services: [modelFileBinding(() => worker.#ready.model.textFiles), worker.#events.binding],
      stats: () => worker.stats,
    });
    worker.service.metrics.push(...workerMetrics(() => worker.stats, worker.#requestStats));
    void worker.service.draining.then(() => {
      worker.#events.close();
      worker.#draining.abort();
    });
    return worker;
  }

  get loading(): boolean {
    return !this.#serving && !this.#wasListed && !this.#failure;
  }

  get stats(): Record<string, number> {
    if (!this.#serving) return {};
    const { model, exchange } = this.#serving;
    return { ...model.engine.load, ...model.engine.work, ...exchange?.stats() };
  }

  /** Loads the model and serves it until the service has drained. A failure is told to the mesh, then thrown. */
  async run(onListed?: () => void): Promise<void> {
    const { signal } = this.#draining;
    const listener: EngineListener = {
      onStep: (changes, load) => this.#events.publish(changes, load),
      onFailure: (error) => this.#fail(error),
    };
    try {
      const { onProgress } = this.options;
      let model = await ENGINES[this.options.engine].load(this.options, {
        listener,
        logger: this.mesh.logger,
        onProgress,
        signal,
      });
      await this.#serve(model, onListed);
      while (model.outage && (await this.#withdrawnBy(model.outage.begins))) {
        model = await model.outage.reconnect();
        await this.#serve(model, onListed);
      }
    } catch (error) {
      if (error !== signal.reason) this.#fail(StatorError.from(error));
    }
    await this.service.closed;
    if (this.#serving?.tokens.handedOver && !this.#failure) await this.#serving.exchange?.awaitHandover?.();
    await this.#stopServing();
    if (this.#failure) throw this.#failure;
  }

  async #serve(model: LoadedModel, onListed?: () => void): Promise<void> {
    const { service, options } = this;
    const { logger, security } = this.mesh;
    const { card } = model;
    this.#events.hasEvents = model.reportsCache;
    this.#events.publish([], model.engine.load);
    const worker = { selfId: service.id, generate: this.#generate, requests: service.requests, logger };
    const exchange = openKvExchange(model, { ...options, ...worker, security: security.client });
    const transferServer =
      exchange &&
      new GrpcServer(withStandardServices([exchange.binding], service.health), logger, service.id, security.server);
    const tokens = new TokenWorker(model, exchange, options.maxQueue, this.#requestStats);
    this.#serving = { model, tokens, exchange, transferServer };

    const { listen, kvTransferPort, remotePrefill, dataParallel, engine } = options;
    const port = await transferServer?.listen(listen.host ?? "127.0.0.1", kvTransferPort);
    const { host } = parseAddress(service.address, "address");
    const kvTransferAddress = port === undefined ? "" : advertisedAddress({ host, port }, undefined);
    void service.announce(card, { kvTransferAddress, remotePrefill, dataParallel }).then(() => {
      if (!service.health.serving) return;
      const fields = { address: service.address, engine, contextLength: card.contextLength };
      logger.info(fields, `${service.id} serves ${card.name}`);
      if (!this.#wasListed) onListed?.();
      this.#wasListed = true;
    });
  }

  /** Leaves the mesh if `outage` comes before a drain, and tells whether it did. */
  async #withdrawnBy(outage: Promise<Error>): Promise<boolean> {
    const { service } = this;
    const cause = await Promise.race([outage, service.draining.then(() => undefined)]);
    if (!cause) return false;
    this.mesh.logger.warn({ cause: cause.message }, `${service.id} leaves the mesh until its engine is healthy`);
    await Promise.all([service.withdraw(), this.#stopServing()]);
    // The engine may come back with an empty cache.
    this.#events.publish([{ kind: "cleared" }], idleLoad(0));
    return true;
  }

  async #stopServing(): Promise<void> {
    const serving = this.#serving;
    await serving?.transferServer?.close();
    await serving?.model.engine.close();
    this.#serving = undefined;
  }

  readonly #generate: GenerateHandler = (start, context) => this.#ready.tokens.generate(start, context);

  get #ready(): Serving {
    if (!this.#serving) throw new StatorError(Code.Unavailable, `${this.service.id} has not loaded its model`);
    return this.#serving;
  }

  #fail(error: Error): void {
    this.#failure = error;
    const name = this.#serving?.model.card.name ?? this.options.servedModelName ?? this.options.model;
    // After this turn, so that the requests that the engine failed are told why before the rest are handed over.
    setImmediate(() => void this.service.fail(name, messageOf(error), { dataParallel: this.options.dataParallel }));
  }
}
