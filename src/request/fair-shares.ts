import { Priority } from "../gen/stator/v1/generate_pb.js";
import type { Flow } from "./flow.js";

/** When all three have work waiting, they get tokens in these proportions, so the lowest is slow but never starves. */
const PRIORITY_WEIGHTS: Record<number, number> = {
  [Priority.INTERACTIVE]: 64,
  [Priority.DEFAULT]: 8,
  [Priority.BATCH]: 1,
};
/** The most credit that can be saved up, in tokens at a weight of 1. It puts a newcomer ahead of a backlog. */
const MAX_CREDIT = { priority: 512, tenant: 4096 };
/** Past this many, the one that was first charged is forgiven. */
const MAX_ACCOUNTS = 20_000;

/**
 * Deficit round robin with a quantum of one token. Rounds are not played out: each account keeps the round in which it
 * will be out of debt, and the earliest goes next.
 */
class Rounds<Key> {
  #round = 0;
  readonly #due = new Map<Key, number>();

  constructor(private readonly maxCredit: number) {}

  dueOf(key: Key): number {
    return Math.max(this.#due.get(key) ?? -Infinity, this.#round - this.maxCredit);
  }

  charge(key: Key, cost: number): void {
    this.#due.set(key, this.dueOf(key) + cost);
    if (this.#due.size > MAX_ACCOUNTS) this.#due.delete(this.#due.keys().next().value!);
  }

  /** Plays rounds until `key`, the first of those that wait, has its turn. */
  advanceTo(key: Key): void {
    this.#round = Math.max(this.#round, this.dueOf(key));
  }
}

/** Says whose turn it is: first among the priorities, and then among the tenants of each. */
export class FairShares {
  #priorities: Rounds<Priority> | undefined;
  readonly #tenants = new Map<Priority, Rounds<string>>();

  /** A negative count gives back what was charged on a guess. Work done while nothing waits is free. */
  charge({ priority, tenant, weight }: Flow, tokens: number): void {
    this.#priorities?.charge(priority, tokens / PRIORITY_WEIGHTS[priority]!);
    if (this.#priorities) this.#tenantsOf(priority).charge(tenant, tokens / weight);
  }

  /** Sorts everything that has work waiting, in place. With nothing waiting, all debts are forgiven. */
  order<Item extends { flow: Flow }>(waiting: Item[]): Item[] {
    if (waiting.length === 0) {
      this.#priorities = undefined;
      this.#tenants.clear();
      return waiting;
    }
    this.#priorities ??= new Rounds(MAX_CREDIT.priority);
    waiting.sort((a, b) => this.compare(a.flow, b.flow));
    this.#priorities.advanceTo(waiting[0]!.flow.priority);
    for (const [index, { flow }] of waiting.entries())
      if (flow.priority !== waiting[index - 1]?.flow.priority) this.#tenantsOf(flow.priority).advanceTo(flow.tenant);
    return waiting;
  }

  /** Negative if `a` goes before `b`. */
  compare(a: Flow, b: Flow): number {
    const priorities = this.#priorities;
    if (!priorities) return a.priority - b.priority;
    if (a.priority !== b.priority)
      return priorities.dueOf(a.priority) - priorities.dueOf(b.priority) || a.priority - b.priority;
    const tenants = this.#tenantsOf(a.priority);
    return tenants.dueOf(a.tenant) - tenants.dueOf(b.tenant);
  }

  #tenantsOf(priority: Priority): Rounds<string> {
    if (!this.#tenants.has(priority)) this.#tenants.set(priority, new Rounds(MAX_CREDIT.tenant));
    return this.#tenants.get(priority)!;
  }
}

/** A flow's share of a mesh that all want, against another's. */
export function shareOf({ priority, weight }: Flow): number {
  return PRIORITY_WEIGHTS[priority]! * weight;
}
