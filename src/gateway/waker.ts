import { orAbort, pause } from "../common/abort.js";
import { Code, quote, StatorError } from "../common/stator-error.js";
import { PlannerService } from "../gen/stator/v1/planner_pb.js";
import { Role } from "../gen/stator/v1/register_pb.js";
import type { Wake } from "../mesh/failover.js";
import type { Peer } from "../mesh/peer.js";
import type { Declared } from "../mesh/planner-links.js";
import type { ModelCatalog } from "../router/model-catalog.js";

/** A first start may have to download and convert the model. That goes on after the request has given up. */
const WAKE_LIMIT_MS = 600_000;
const RETRY_MS = 250;

interface Waking {
  done: Promise<void>;
  waiters: number;
  call: AbortController;
}

/** Holds the requests for a model that is declared but not loaded, and has its planner load it. */
export class Waker {
  /** One call to the planner serves all of a model's requests. The limit on open requests bounds those. */
  readonly #wakings = new Map<string, Waking>();
  #isDraining = false;

  constructor(
    private readonly catalog: ModelCatalog,
    private readonly gatewayId: string,
  ) {}

  /** From now on, requests wait only for a planner that is ready and outlives this gateway. */
  drain(): void {
    this.#isDraining = true;
    this.catalog.changes.notify();
  }

  get waiting(): number {
    return [...this.#wakings.values()].reduce((sum, { waiters }) => sum + waiters, 0);
  }

  readonly wake: Wake = ({ model = "", allowedModels }, signal = new AbortController().signal) => {
    const name = this.catalog.asleep(model);
    return name !== undefined && this.catalog.isAmong(model || name, allowedModels)
      ? this.#wait(name, signal)
      : undefined;
  };

  async #wait(model: string, signal: AbortSignal): Promise<void> {
    const waking = this.#wakings.get(model) ?? this.#begin(model);
    waking.waiters++;
    try {
      await orAbort(waking.done, signal);
    } finally {
      if (--waking.waiters === 0) {
        waking.call.abort();
        if (this.#wakings.get(model) === waking) this.#wakings.delete(model);
      }
    }
  }

  #begin(model: string): Waking {
    const call = new AbortController();
    const isAwake = (): boolean => this.catalog.asleep(model) === undefined;
    const isInVain = (): boolean =>
      this.#isDraining && !isAwake() && this.#servicesOf(model).every(({ planner }) => planner.id === this.gatewayId);
    const awake = this.catalog.changes
      .until(() => isAwake() || isInVain(), { signal: call.signal, timeoutMs: WAKE_LIMIT_MS })
      .then((isInTime) => {
        if (isInVain())
          throw new StatorError(Code.Unavailable, `the gateway stopped before the model ${quote(model)} had loaded`);
        const message = `the model ${quote(model)} is still loading after ${WAKE_LIMIT_MS / 1000} s`;
        if (!isInTime) throw new StatorError(Code.Unavailable, message);
      });
    const waking = { done: Promise.race([awake, this.#ask(model, call.signal)]), waiters: 0, call };
    this.#wakings.set(model, waking);
    return waking;
  }

  /** Those that a ready planner would load. */
  #servicesOf(model: string): Declared[] {
    return this.catalog.planners.declared.filter(
      ({ service, planner }) => service.model === model && service.wakes && planner.ready,
    );
  }

  /**
   * Asks until `signal` aborts, since a planner may be lost, and so may the worker that it has started. A model's prefill
   * and decode workers may have a planner each, so all are asked.
   */
  async #ask(model: string, signal: AbortSignal): Promise<void> {
    for (; !signal.aborted; await pause(RETRY_MS, signal)) {
      const declared = this.#servicesOf(model);
      const planners = [...new Set(declared.map(({ planner }) => planner))];
      const failures = await Promise.all(planners.map((planner) => failureToLoad(planner, model, signal)));
      const answering = declared.filter(({ service }) => service.role !== Role.PREFILL);
      const ofAnswering = answering.map(({ planner }) => failures[planners.indexOf(planner)]);
      if (ofAnswering.length > 0 && ofAnswering.every(Boolean)) throw ofAnswering[0];
    }
  }
}

/** Undefined if the model has loaded, or if it is worth asking again. */
async function failureToLoad(planner: Peer, model: string, signal: AbortSignal): Promise<StatorError | undefined> {
  try {
    await planner.channel.client(PlannerService).wake({ model }, { signal });
  } catch (cause) {
    const { code, message } = StatorError.from(cause);
    if (code === Code.FailedPrecondition) return new StatorError(Code.Unavailable, message, { cause });
    if (!signal.aborted && code !== Code.Unavailable) planner.warn(`cannot load a model by ${planner.name}`, cause);
  }
  return undefined;
}
