import type { ModelCard } from "../gen/stator/v1/model_card_pb.js";
import type { Peer } from "../mesh/peer.js";
import { followEvents } from "./follow-events.js";
import type { Prompt } from "./prompt.js";
import { type Booking, type Decision, Router } from "./router.js";
import { createPolicy, type RoutingOptions } from "./routing-policy.js";
import type { Target } from "./target.js";

/** Which workers may take a request. */
export interface Eligibility {
  /** Instance ids. */
  excluded?: ReadonlySet<string> | undefined;
  /** The one instance id that will do. */
  only?: string | undefined;
}

/** A worker that was picked, and why. */
export interface WorkerPick extends Decision {
  peer: Peer;
  policy: string;
}

export type Placement = WorkerPick & Booking;

/** The workers of one model that are interchangeable: any of them can continue another's answer. */
export class WorkerPool {
  /** Ready or not. */
  members: readonly Peer[] = [];
  ready: readonly Peer[] = [];
  /** The longest among the members. */
  contextLength = 0;
  /** Requests that will want this pool's next worker, even if it has none now. */
  users = 0;
  readonly router: Router;
  readonly #followed = new Map<Peer, { target: Target; stop: AbortController }>();
  readonly #peerOf = new Map<Target, Peer>();
  #readyTargets: readonly Target[] = [];
  #shortestContext = 0;

  constructor(
    /** Its name, fingerprint, input and tokenizer are those of every member. */
    public card: ModelCard,
    options: RoutingOptions,
  ) {
    this.router = new Router(createPolicy(options));
  }

  /** Equal for the cards of interchangeable workers. */
  static keyOf({ name, fingerprint, input, tokenizer }: ModelCard): string {
    return JSON.stringify([name, fingerprint, input, tokenizer?.source]);
  }

  update(members: readonly Peer[]): void {
    const staying = new Set(members);
    for (const [peer, { target }] of this.#followed) {
      if (!staying.has(peer) || peer.instance.card!.blockSize !== target.blockSize) this.#drop(peer);
    }
    for (const peer of members) if (!this.#followed.has(peer)) this.#follow(peer);
    this.members = members;
    this.ready = members.filter((peer) => peer.ready);
    this.#readyTargets = this.ready.map((peer) => this.#followed.get(peer)!.target);
    if (members.length === 0) return;
    this.card = members[0]!.instance.card!;
    this.contextLength = Math.max(...members.map(({ instance }) => instance.card!.contextLength));
    this.#shortestContext = Math.min(...members.map(contextOf));
  }

  /** The ready targets that are eligible and have room for an answer to the prompt. */
  candidates({ tokenCount }: Prompt, { excluded, only }: Eligibility): readonly Target[] {
    if (!excluded?.size && !only && tokenCount < this.#shortestContext) return this.#readyTargets;
    return this.#readyTargets.filter((target) => {
      const peer = this.#peerOf.get(target)!;
      return !excluded?.has(peer.id) && (!only || peer.id === only) && tokenCount < contextOf(peer);
    });
  }

  /** Undefined if there is no candidate. It books nothing. */
  pick(prompt: Prompt, eligibility: Eligibility): WorkerPick | undefined {
    const candidates = this.candidates(prompt, eligibility);
    if (candidates.length === 0) return undefined;
    const decision = this.router.decide(candidates, prompt);
    return {
      ...decision,
      peer: this.#peerOf.get(decision.target)!,
      policy: eligibility.only ? "pinned" : this.router.policy.name,
    };
  }

  /** Picks and books. */
  place(prompt: Prompt, eligibility: Eligibility): Placement | undefined {
    const pick = this.pick(prompt, eligibility);
    return pick && { ...pick, ...this.router.book(pick, prompt) };
  }

  #follow(peer: Peer): void {
    const { view, policy } = this.router;
    const target = view.addTarget(peer.instance.card!.blockSize);
    const stop = new AbortController();
    this.#followed.set(peer, { target, stop });
    this.#peerOf.set(target, peer);
    if (policy.informed) void followEvents(peer, view, target, stop.signal);
  }

  #drop(peer: Peer): void {
    const { target, stop } = this.#followed.get(peer)!;
    stop.abort();
    this.router.view.removeTarget(target);
    this.#followed.delete(peer);
    this.#peerOf.delete(target);
  }
}

/** A worker that takes text need not state one. */
function contextOf({ instance }: Peer): number {
  return instance.card!.contextLength || Number.POSITIVE_INFINITY;
}
