import type { ModelCard } from "../gen/stator/v1/model_card_pb.js";
import type { Peer } from "../mesh/peer.js";
import { createPolicy, type PolicyName, type RoutingPolicy } from "./routing-policy.js";

/** A request's claim on a worker, which counts as that worker's load until it is released. */
export interface Booking {
  peer: Peer;
  release(): void;
}

/** The workers of one model that are interchangeable: any of them can continue another's answer. */
export class WorkerPool {
  /** Ready or not. */
  members: readonly Peer[] = [];
  ready: readonly Peer[] = [];
  /** The longest among the members. */
  contextLength = 0;
  bookings = 0;
  /** Requests that will want this pool's next worker, even if it has none now. */
  users = 0;
  readonly #policy: RoutingPolicy;

  constructor(
    /** Its name, fingerprint, input and tokenizer are those of every member. */
    public card: ModelCard,
    policy: PolicyName,
  ) {
    this.#policy = createPolicy(policy);
  }

  /** Equal for the cards of interchangeable workers. */
  static keyOf({ name, fingerprint, input, tokenizer }: ModelCard): string {
    return JSON.stringify([name, fingerprint, input, tokenizer?.source]);
  }

  update(members: readonly Peer[]): void {
    this.members = members;
    this.ready = members.filter((peer) => peer.ready);
    if (members.length === 0) return;
    this.card = members[0]!.instance.card!;
    this.contextLength = Math.max(...members.map(({ instance }) => instance.card!.contextLength));
  }

  /** Undefined if no ready worker is `allowed`. */
  book(allowed: (peer: Peer) => boolean): Booking | undefined {
    const candidates = this.ready.filter(allowed);
    if (candidates.length === 0) return undefined;
    this.bookings++;
    return { peer: this.#policy.choose(candidates), release: () => this.bookings-- };
  }
}
