import { Code, messageOf, StatorError } from "../common/stator-error.js";
import { logUnexpected } from "../telemetry/unexpected.js";
import type { Mesh } from "./mesh.js";
import type { InstanceDetails, ModelCardInit, Service } from "./service.js";

/** A role that opens its port first, so that health checks are answered while it loads a model, and then announces it. */
export abstract class ModelHost<Loaded> {
  /** Set it before `run`. */
  service!: Service;
  /** Until the first announcement or a failure. */
  loading = true;
  protected loaded: Loaded | undefined;
  protected failure: Error | undefined;
  #onListed: (() => void) | undefined;

  protected constructor(
    protected readonly mesh: Mesh,
    /** What a failure is reported under. */
    private readonly identity: { name: string; details?: InstanceDetails },
  ) {}

  /** Loads the model, sets `loaded` and calls `announce`. */
  protected abstract load(): Promise<void>;

  /** Frees the model, once the port has closed. */
  protected abstract unload(): Promise<void>;

  /** Loads the model and serves it until the service has drained. A failure is told to the mesh, then thrown. */
  async run(onListed?: () => void): Promise<void> {
    this.#onListed = onListed;
    await this.load().catch((error) => this.fail(StatorError.from(error)));
    await this.service.closed;
    await this.unload();
    if (this.failure) throw this.failure;
  }

  protected get ready(): Loaded {
    if (!this.loaded) throw new StatorError(Code.Unavailable, `${this.service.id} has not loaded its model`);
    return this.loaded;
  }

  protected announce(card: ModelCardInit & { name: string }, logFields: object, details?: InstanceDetails): void {
    const { service } = this;
    this.loading = false;
    this.identity.name = card.name;
    void service.announce(card, details).then(() => {
      if (!service.health.serving) return;
      this.mesh.logger.info({ address: service.address, ...logFields }, `${service.id} serves ${card.name}`);
      this.#onListed?.();
      this.#onListed = undefined;
    });
  }

  protected fail(error: Error): void {
    this.loading = false;
    this.failure = error;
    logUnexpected(this.mesh.logger, error);
    // After this turn, so that the requests that the model failed are told why before the rest are handed over.
    setImmediate(() => void this.service.fail(this.identity.name, messageOf(error), this.identity.details));
  }
}
