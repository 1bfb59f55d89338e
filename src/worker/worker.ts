import type { ProgressListener } from "../common/progress.js";
import { Code, messageOf, StatorError } from "../common/stator-error.js";
import type { EngineListener } from "../engine/engine.js";
import { ModelFileService } from "../gen/stator/v1/model_file_pb.js";
import type { Mesh } from "../mesh/mesh.js";
import type { ListenOptions, Service } from "../mesh/service.js";
import { bind, type ServiceBinding } from "../rpc/service-binding.js";
import { KvEventServer } from "./kv-event-server.js";
import { type LoadedModel, loadModel, type ModelOptions } from "./load-model.js";
import { TokenWorker } from "./token-worker.js";

const FILE_PIECE_BYTES = 1024 * 1024;

export interface WorkerOptions extends ModelOptions {
  endpoint: string;
  /** Past this many requests that wait for their first token, new ones are refused. */
  maxQueue: number;
  listen: ListenOptions;
  onProgress?: ProgressListener | undefined;
}

/** The worker role: one engine behind one endpoint. */
export class Worker {
  service!: Service;
  #loaded: { model: LoadedModel; tokens: TokenWorker } | undefined;
  readonly #events = new KvEventServer();
  #failure: Error | undefined;

  private constructor(
    private readonly mesh: Mesh,
    private readonly options: WorkerOptions,
  ) {}

  /** Opens the port, so that health checks are answered while the model loads. */
  static async listen(mesh: Mesh, options: WorkerOptions): Promise<Worker> {
    const worker = new Worker(mesh, options);
    worker.service = await mesh.listen(
      options.endpoint,
      (start, context) => worker.#ready.tokens.generate(start, context),
      {
        ...options.listen,
        services: [worker.#modelFiles(), worker.#events.binding],
        stats: () => ({ ...worker.#loaded?.model.engine.load }),
      },
    );
    void worker.service.draining.then(() => worker.#events.close());
    return worker;
  }

  /** Loads the model and serves it until the service has drained. A failure is told to the mesh, then thrown. */
  async run(onListed?: () => void): Promise<void> {
    const { service, options } = this;
    const { logger } = this.mesh;
    try {
      const listener: EngineListener = {
        onStep: (changes, load) => this.#events.publish(changes, load),
        onFailure: (error) => this.#fail(error),
      };
      const model = await loadModel(options, { listener, logger, onProgress: options.onProgress });
      this.#loaded = { model, tokens: new TokenWorker(model, options.maxQueue) };
      this.#events.publish([], model.engine.load);
      const { name, contextLength } = model.card;
      const fields = { address: service.address, engine: options.engine, contextLength };
      void service.announce(model.card).then(() => {
        if (!service.health.serving) return;
        logger.info(fields, `${service.id} serves ${name}`);
        onListed?.();
      });
    } catch (error) {
      this.#fail(StatorError.from(error));
    }
    await service.closed;
    await this.#loaded?.model.engine.close();
    if (this.#failure) throw this.#failure;
  }

  get loading(): boolean {
    return !this.#loaded && !this.#failure;
  }

  get #ready(): { model: LoadedModel; tokens: TokenWorker } {
    if (!this.#loaded) throw new StatorError(Code.Unavailable, `${this.service.id} has not loaded its model`);
    return this.#loaded;
  }

  #fail(error: Error): void {
    this.#failure = error;
    const name = this.#loaded?.model.card.name ?? this.options.servedModelName ?? this.options.model;
    // After this turn, so that the requests that the engine failed are told why before the rest are handed over.
    setImmediate(() => void this.service.fail(name.slice(-256) || "unnamed", messageOf(error)));
  }

  #modelFiles(): ServiceBinding {
    const files = (): LoadedModel["textFiles"] => this.#ready.model.textFiles;
    return bind(ModelFileService, {
      async *getTokenizerFiles() {
        for (const [name, bytes] of files()) {
          for (let at = 0; at < bytes.length; at += FILE_PIECE_BYTES)
            yield { name, data: bytes.subarray(at, at + FILE_PIECE_BYTES) };
        }
      },
    });
  }
}
