import { onAbort, orAbort, pause, withAbortScope } from "../common/abort.js";
import { Notifier } from "../common/notifier.js";
import { Code, messageOf, StatorError } from "../common/stator-error.js";
import type { ServiceStatus } from "../gen/stator/v1/planner_pb.js";
import type { Service } from "../mesh/service.js";
import type { Logger } from "../telemetry/logger.js";
import { Reminder } from "../telemetry/reminder.js";
import type { Controller } from "./controller.js";
import type { ScaledService } from "./scaler.js";

const RETRY_MS = 1000;

/** Stands for a planner's controller, of which it has a new one each time that it comes to lead, and otherwise none. */
export class Leadership {
  readonly changes = new Notifier();
  #term: { controller: Controller; held: AbortSignal } | undefined;

  constructor(
    private readonly services: readonly ScaledService[],
    private readonly logger: Logger,
  ) {}

  get statuses(): ServiceStatus[] {
    return this.#leading.controller.statuses;
  }

  wake(model: string, signal: AbortSignal): Promise<void> {
    const { controller, held } = this.#leading;
    return withAbortScope(signal, (call) => {
      // The gateway then asks the next leader, and the requests go on waiting.
      const stopListening = onAbort(held, () => call.abort(notLeading()));
      return orAbort(controller.wake(model, call.signal), call.signal).finally(stopListening);
    });
  }

  scale(name: string, count: number | undefined): Promise<ServiceStatus> {
    return this.#leading.controller.scale(name, count);
  }

  /** Runs `controller`, lists `port` as the mesh's planner and publishes its metrics there, until `held` aborts. */
  async lead(controller: Controller, port: Service, held: AbortSignal): Promise<void> {
    if (!(await this.#declare(controller, held))) return;
    const stopListening = controller.changes.listen(() => this.changes.notify());
    this.#term = { controller, held };
    port.metrics.push(...controller.metrics);
    void port.announce(undefined, { isPlanner: true });
    this.logger.info({}, `${port.id} leads`);
    await controller.run(held);
    this.#term = undefined;
    stopListening();
    for (const metric of controller.metrics) port.metrics.splice(port.metrics.indexOf(metric), 1);
    void port.announce();
    this.logger.info({}, `${port.id} no longer leads`);
  }

  async #declare(controller: Controller, held: AbortSignal): Promise<boolean> {
    for (const reminder = new Reminder(); !held.aborted; await pause(RETRY_MS, held)) {
      try {
        await controller.declare(this.services);
        return !held.aborted;
      } catch (error) {
        const fault = "cannot read the services' counts";
        if (reminder.isDue(fault)) this.logger.warn({ cause: messageOf(error) }, fault);
      }
    }
    return false;
  }

  get #leading(): { controller: Controller; held: AbortSignal } {
    if (!this.#term || this.#term.held.aborted) throw notLeading();
    return this.#term;
  }
}

function notLeading(): StatorError {
  return new StatorError(Code.Unavailable, "this planner does not lead");
}
