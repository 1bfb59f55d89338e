import { create } from "@bufbuild/protobuf";
import { advertisedAddress, parseAddress } from "../common/address.js";
import type { ProgressListener } from "../common/progress.js";
import { invalid } from "../common/stator-error.js";
import type { EngineListener } from "../engine/engine.js";
import { CapacitySchema, type ModelCard, ModelKind } from "../gen/stator/v1/model_card_pb.js";
import { Role } from "../gen/stator/v1/register_pb.js";
import { idleLoad } from "../kv/cache-change.js";
import type { Mesh } from "../mesh/mesh.js";
import { ModelHost } from "../mesh/model-host.js";
import type { InstanceDetails, ListenOptions } from "../mesh/service.js";
import { kindOfRequest } from "../request/embed-rules.js";
import { wrongKind } from "../request/model-kinds.js";
import { embedBinding, type RowsHandler } from "../rpc/embed/server.js";
import type { GenerateHandler } from "../rpc/generate/types.js";
import { GrpcServer } from "../rpc/grpc-server.js";
import { withStandardServices } from "../rpc/reflection.js";
import { type TranscribeHandler, transcribeBinding } from "../rpc/transcribe.js";
import { RequestStats } from "../telemetry/request-stats.js";
import { refuseAdapters, WorkerAdapters } from "./adapters/worker-adapters.js";
import type { LoadedModel, ModelOptions } from "./engines/definition.js";
import { ENGINES, type EngineName } from "./engines/table.js";
import { KvEventServer } from "./kv-event-server.js";
import { modelFileBinding } from "./model-files.js";
import { loadTaskWorker, type TaskWorker } from "./task-worker.js";
import type { KvTiers } from "./tiers/kv-tiers.js";
import { openKvTiers, type TierOptions } from "./tiers/open-tiers.js";
import { TokenWorker } from "./token-worker.js";
import { type KvExchange, openKvExchange } from "./transfer/kv-exchange.js";
import type { PrefixPullMode } from "./transfer/kv-receiver.js";
import { workerMetrics } from "./worker-metrics.js";

export interface WorkerOptions extends ModelOptions, TierOptions {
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
  tiers: KvTiers | undefined;
  transferServer: GrpcServer | undefined;
}

/** The worker role: one engine behind one endpoint, with a second port for KV transfers. */
export class Worker extends ModelHost<Serving> {
  readonly #events = new KvEventServer();
  readonly #requestStats = new RequestStats();
  readonly #draining = new AbortController();
  readonly #closers: (() => Promise<void>)[] = [];
  readonly #adapters: WorkerAdapters;
  /** Replaces the worker's record, once it has one. */
  #announceAgain: (() => void) | undefined;
  /** In place of `loaded`, for a model that does not take tokens. */
  #task: TaskWorker | undefined;

  private constructor(
    mesh: Mesh,
    private readonly options: WorkerOptions,
  ) {
    super(mesh, { name: options.servedModelName ?? options.model, details: { dataParallel: options.dataParallel } });
    const onChange = (): void => this.#announceAgain?.();
    this.#adapters = new WorkerAdapters(options, { id: () => this.service.id, logger: mesh.logger, onChange });
  }

  static async listen(mesh: Mesh, options: WorkerOptions): Promise<Worker> {
    const worker = new Worker(mesh, options);
    worker.service = await mesh.listen(options.endpoint, worker.#generate, {
      ...options.listen,
      services: [
        modelFileBinding(() => worker.ready.model.textFiles),
        worker.#events.binding,
        worker.#adapters.binding,
        embedBinding(worker.#computeRows, () => worker.service.requests),
        transcribeBinding(worker.#transcribe, () => worker.service.requests),
      ],
      stats: () => worker.stats,
    });
    worker.service.metrics.push(...workerMetrics(() => worker.stats, worker.#requestStats));
    void worker.service.draining.then(() => {
      worker.#events.close();
      worker.#draining.abort();
    });
    return worker;
  }

  get stats(): Record<string, number> {
    if (!this.loaded) return { ...this.#task?.stats, ...(this.#task?.generate && this.#requestStats.totals) };
    const { model, exchange, tiers } = this.loaded;
    return {
      ...model.engine.load,
      ...model.engine.work,
      ...exchange?.stats(),
      ...tiers?.stats,
      ...this.#requestStats.totals,
    };
  }

  /** An outside engine is loaded again after each outage, so for one this lasts until the drain. */
  protected async load(): Promise<void> {
    const { signal } = this.#draining;
    const listener: EngineListener = {
      onStep: (changes, load) => this.#events.publish(changes, load),
      onFailure: (error) => this.fail(error),
    };
    try {
      const engine = ENGINES[this.options.engine];
      const atEnd = (close: () => Promise<void>): unknown => this.#closers.push(close);
      const hooks = { listener, logger: this.mesh.logger, onProgress: this.options.onProgress, signal, atEnd };
      const task = await loadTaskWorker(engine, { ...this.options, id: this.service.id }, hooks, this.#requestStats);
      if (task) return this.#serveTask(task);
      let model = await engine.load(this.options, hooks);
      await this.#serve(model);
      while (model.outage && (await this.#withdrawnBy(model.outage.begins))) {
        model = await model.outage.reconnect();
        await this.#serve(model);
      }
    } catch (error) {
      if (error !== signal.reason) throw error;
    }
  }

  protected async unload(): Promise<void> {
    if (this.loaded?.tokens.handedOver && !this.failure) await this.loaded.exchange?.awaitHandover?.();
    await this.#stopServing();
    await this.#task?.close();
    for (const close of this.#closers) await close();
  }

  #serveTask(task: TaskWorker): void {
    this.#task = task;
    const { card } = task.model;
    const { listen, engine, dataParallel } = this.options;
    this.#events.hasEvents = false;
    refuseAdapters(this.options, card.name);
    if (listen.role === Role.PREFILL)
      throw invalid("--role", `must be worker for ${card.name}, which does not generate`, "prefill");
    this.announce(
      this.#withQueue(card, task.capacity),
      { engine, contextLength: card.contextLength },
      { dataParallel },
    );
  }

  async #serve(loaded: LoadedModel): Promise<void> {
    const adapters = await this.#adapters.open(loaded).catch(async (error) => {
      await loaded.engine.close();
      throw error;
    });
    const model = { ...loaded, adapters };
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
    const tiers = await openKvTiers(model, options, this.#events, logger);
    const tokens = new TokenWorker(model, exchange, options.maxQueue, this.#requestStats, tiers);
    this.loaded = { model, tokens, exchange, tiers, transferServer };

    const { listen, kvTransferPort, remotePrefill, dataParallel, engine } = options;
    const port = await transferServer?.listen(listen.host ?? "127.0.0.1", kvTransferPort);
    const { host } = parseAddress(service.address, "address");
    const kvTransferAddress = port === undefined ? "" : advertisedAddress({ host, port }, undefined);
    const details = { kvTransferAddress, remotePrefill, dataParallel };
    const current = (): ModelCard => ({ ...this.#withQueue(card, card.capacity), adapters: this.#adapters.listed });
    this.announce(current(), { engine, contextLength: card.contextLength }, details);
    this.#announceAgain = () => void (this.failure || service.announce(current(), details));
  }

  #withQueue(card: ModelCard, capacity: TaskWorker["capacity"] | undefined): ModelCard {
    const maxWaiting = Math.min(this.options.maxQueue, capacity?.maxWaiting || Infinity);
    return { ...card, capacity: { ...create(CapacitySchema, capacity), maxWaiting } };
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
    const serving = this.loaded;
    this.#announceAgain = undefined;
    await this.#adapters.close();
    await serving?.transferServer?.close();
    await serving?.tiers?.close();
    await serving?.model.engine.close();
    this.loaded = undefined;
  }

  get #card(): ModelCard {
    return (this.#task ?? this.ready).model.card;
  }

  readonly #transcribe: TranscribeHandler = (request, context) => {
    if (!this.#task?.transcribe) throw wrongKind(this.#card, ModelKind.TRANSCRIPTION);
    return this.#task.transcribe(request, context);
  };

  readonly #generate: GenerateHandler = (start, context) => {
    if (this.#task?.generate) return this.#task.generate(start, context);
    if (this.#task) throw wrongKind(this.#card, ModelKind.COMPLETIONS);
    return this.ready.tokens.generate(start, context);
  };

  readonly #computeRows: RowsHandler = (request, context) => {
    if (!this.#task?.computeRows) throw wrongKind(this.#card, kindOfRequest(request));
    return this.#task.computeRows(request, context);
  };
}
