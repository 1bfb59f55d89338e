import type { Peer } from "../mesh/peer.js";
import type { ScaledService, Scaler } from "./scaler.js";

/** Starts nothing. It keeps the counts that the controller publishes, for something such as KEDA to act on. */
export class MetricScaler implements Scaler {
  readonly #counts = new Map<string, number>();

  /** It begins with the workers that there are, so that a new planner does not ask for fewer before it has seen the load. */
  constructor(services: readonly ScaledService[], peers: Iterable<Peer>) {
    const listed = [...peers].filter(({ present, instance }) => present && !instance.failure);
    for (const { name, model, role } of services) {
      const own = listed.filter(
        ({ instance: { card, role: its } }) => its === role && card?.name === model && !card.isOverflow,
      );
      this.#counts.set(name, new Set(own.map(({ workerId }) => workerId)).size);
    }
  }

  async count(service: string): Promise<number> {
    return this.#counts.get(service) ?? 0;
  }

  async scale(service: string, count: number): Promise<void> {
    this.#counts.set(service, count);
  }

  async failureOf(): Promise<undefined> {
    return undefined;
  }
}
