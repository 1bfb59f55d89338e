import { create } from "@bufbuild/protobuf";
import { pause } from "../common/abort.js";
import { Notifier } from "../common/notifier.js";
import { Code, invalid, messageOf, quote, StatorError } from "../common/stator-error.js";
import { type ServiceStatus, ServiceStatusSchema } from "../gen/stator/v1/planner_pb.js";
import type { PeerSet } from "../mesh/peer-set.js";
import type { Logger } from "../telemetry/logger.js";
import type { Metric } from "../telemetry/metrics.js";
import { Reminder } from "../telemetry/reminder.js";
import { ManagedService } from "./managed-service.js";
import { DEFAULT_PATIENCE, OnDemand, type Patience } from "./on-demand.js";
import { MAX_REPLICAS, type ScaledService, type Scaler } from "./scaler.js";

const TICK_MS = 1000;

/** Decides how many replicas each service has: by an operator's word, by requests for a model, and by its targets. */
export class Controller {
  /** Fires when `statuses` may have changed. */
  readonly changes = new Notifier();
  readonly metrics: Metric[] = [
    {
      name: "stator_planner_wanted_replicas",
      help: "How many replicas the planner wants of a service.",
      read: () => this.#services.map(({ declared: { name, model }, count }) => [{ service: name, model }, count]),
    },
  ];
  #services: ManagedService[] = [];
  readonly #onDemand: OnDemand;
  readonly #reminder = new Reminder();

  constructor(
    private readonly peers: PeerSet,
    private readonly scaler: Scaler,
    private readonly logger: Logger,
    patience: Partial<Patience> = {},
  ) {
    this.#onDemand = new OnDemand(() => this.#services, peers, scaler, { ...DEFAULT_PATIENCE, ...patience });
  }

  get statuses(): ServiceStatus[] {
    return this.#services.map(({ declared, count, reason, failure, card, isOnDemand }) =>
      create(ServiceStatusSchema, {
        ...declared,
        replicas: count,
        reason,
        failure,
        wakes: isOnDemand || (this.scaler.isReplacing?.(declared.name) ?? false),
        kinds: card?.kinds ?? [],
        contextLength: card?.contextLength ?? 0,
      }),
    );
  }

  /** Replaces the list of services. One that keeps its name and model keeps its history. */
  async declare(services: readonly ScaledService[]): Promise<void> {
    const { peers, scaler, logger, changes } = this;
    const managed = services.map((declared) => {
      const known = this.#services.find((other) => other.declared.name === declared.name);
      if (known?.declared.model !== declared.model)
        return new ManagedService(declared, { peers, scaler, logger, changes });
      return known.redeclare(declared);
    });
    await Promise.all(managed.map((service) => service.refresh()));
    this.#services = managed;
    changes.notify();
  }

  /** Looks at every service once a second, until `signal` aborts. */
  async run(signal: AbortSignal): Promise<void> {
    for (; !signal.aborted; await pause(TICK_MS, signal)) {
      await Promise.all(
        this.#services.map((service) =>
          this.#review(service).catch((error) => {
            const fault = `cannot scale the service ${service.declared.name}`;
            if (this.#reminder.isDue(fault)) this.logger.warn({ cause: messageOf(error) }, fault);
          }),
        ),
      );
    }
  }

  /** Resolves once the model has a ready worker. */
  async wake(model: string, signal: AbortSignal): Promise<void> {
    const declared = this.#services.filter((service) => service.declared.model === model && model !== "");
    if (declared.length === 0)
      throw new StatorError(Code.NotFound, `no service declares the model ${quote(model)}`, { field: "model" });
    await this.#onDemand.wake(declared, signal);
  }

  /** On an operator's word. */
  async scale(name: string, count: number | undefined): Promise<ServiceStatus> {
    const service = this.#services.find(({ declared }) => declared.name === name);
    if (!service) throw noSuchService(name, this.statuses);
    const { minReplicas, maxReplicas } = service.declared;
    const [least, most] = service.hasRange ? [minReplicas, maxReplicas] : [0, MAX_REPLICAS];
    if (count === undefined || count < least || count > most)
      throw invalid("replicas", `must be from ${least} to ${most} for the service ${name}`, count);
    await this.#onDemand.resize(service, count, "an operator asked for it");
    return this.statuses.find((status) => status.name === name)!;
  }

  async #review(service: ManagedService): Promise<void> {
    await service.refresh();
    if (!service.hasRange) return;
    const { minReplicas, maxReplicas } = service.declared;
    const bounded = Math.min(Math.max(service.count, minReplicas), maxReplicas);
    if (bounded !== service.count) return service.set(bounded, `its range is ${minReplicas} to ${maxReplicas}`);
    if (service.isOnDemand) {
      await this.#onDemand.unloadIfUnused(service);
      await this.#onDemand.fillUp(service);
    }
    const decision = await service.plan();
    if (decision) await this.#onDemand.resizeIfRoom(service, decision.count, decision.reason);
  }
}

export function noSuchService(name: string, services: readonly ServiceStatus[]): StatorError {
  const known = services.map((service) => service.name).join(", ");
  const hint = known ? `the services are ${known}` : "neither `stator up` nor `stator planner` runs this mesh";
  return new StatorError(Code.NotFound, `there is no service ${quote(name)}; ${hint}`, { field: "service" });
}
