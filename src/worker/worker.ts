import { advertisedAddress, parseAddress } from "../common/address.js";
import type { ProgressListener } from "../common/progress.js";
import { Code, messageOf, StatorError } from "../common/stator-error.js";
import type { EngineListener } from "../engine/engine.js";
import type { Mesh } from "../mesh/mesh.js";
import type { InstanceDetails, ListenOptions, Service } from "../mesh/service.js";
import type { GenerateHandler } from "../rpc/generate-types.js";
import { GrpcServer } from "../rpc/grpc-server.js";
import { withStandardServices } from "../rpc/reflection.js";
import { KvEventServer } from "./kv-event-server.js";
import { KvReceiver, type PrefixPullMode } from "./kv-receiver.js";
import { KvSender } from "./kv-sender.js";
import { type LoadedModel, loadModel, type ModelOptions } from "./load-model.js";
import { modelFileBinding } from "./model-files.js";
import { TokenWorker } from "./token-worker.js";

export interface WorkerOptions extends ModelOptions {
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
  receiver: KvReceiver;
  sender: KvSender;
  transferServer: GrpcServer;
}

/** The worker role: one engine behind one endpoint, with a second port for KV transfers. */
export class Worker {
  service!: Service;
  readonly #events = new KvEventServer();
  #serving: Serving | undefined;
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
    void worker.service.draining.then(() => worker.#events.close());
    return worker;
  }

  get loading(): boolean {
    return !this.#serving && !this.#failure;
  }

  get stats(): Record<string, number> {
    if (!this.#serving) return {};
    const { model, receiver, sender } = this.#serving;
    return { ...model.engine.load, ...model.engine.work, ...receiver.stats, ...sender.stats };
  }

  /** Loads the model and serves it until the service has drained. A failure is told to the mesh, then thrown. */
  async run(onListed?: () => void): Promise<void> {
    try {
      this.#serving = await this.#load();
      await this.#announce(this.#serving, onListed);
    } catch (error) {
      this.#fail(StatorError.from(error));
    }
    await this.service.closed;
    if (this.#serving?.tokens.handedOver && !this.#failure) await this.#serving.sender.awaitHandover();
    await this.#serving?.transferServer.close();
    await this.#serving?.model.engine.close();
    if (this.#failure) throw this.#failure;
  }

  async #load(): Promise<Serving> {
    const { service, options } = this;
    const { logger } = this.mesh;
    const listener: EngineListener = {
      onStep: (changes, load) => this.#events.publish(changes, load),
      onFailure: (error) => this.#fail(error),
    };
    const model = await loadModel(options, { listener, logger, onProgress: options.onProgress });
    this.#events.publish([], model.engine.load);
    const receiver = new KvReceiver(model, { selfId: service.id, prefixPull: options.prefixPull, logger });
    const sender = new KvSender(model, { generate: this.#generate, requests: service.requests }, options.kvLeaseMs);
    const transferServer = new GrpcServer(withStandardServices([sender.binding], service.health), service.id);
    return { model, tokens: new TokenWorker(model, receiver, options.maxQueue), receiver, sender, transferServer };
  }

  async #announce({ model: { card }, transferServer }: Serving, onListed?: () => void): Promise<void> {
    const { service } = this;
    const { listen, kvTransferPort, remotePrefill, dataParallel, engine } = this.options;
    const port = await transferServer.listen(listen.host ?? "127.0.0.1", kvTransferPort);
    const kvTransferAddress = advertisedAddress(
      { host: parseAddress(service.address, "address").host, port },
      undefined,
    );
    void service.announce(card, { kvTransferAddress, remotePrefill, dataParallel }).then(() => {
      if (!service.health.serving) return;
      const fields = { address: service.address, engine, contextLength: card.contextLength };
      this.mesh.logger.info(fields, `${service.id} serves ${card.name}`);
      onListed?.();
    });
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
