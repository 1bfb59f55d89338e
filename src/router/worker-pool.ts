import { Feature, type ModelCard } from "../gen/stator/v1/model_card_pb.js";
import { Role } from "../gen/stator/v1/register_pb.js";
import type { Peer } from "../mesh/peer.js";
import { type Need, unmetNeed } from "../request/features.js";
import { followEvents } from "./follow-events.js";
import { canSendTo } from "./kv-plan.js";
import type { Prompt } from "./prompt.js";
import { type Booking, type Decision, Router } from "./router.js";
import { createPolicy, type RoutingOptions, type RoutingPolicy } from "./routing-policy.js";
import type { Target } from "./target.js";

/** Which workers may take a request. */
export interface Eligibility {
  /** Instance ids, of workers or of single ranks. */
  excluded?: ReadonlySet<string> | undefined;
  /** The one instance id that will do. */
  only?: string | undefined;
  needs?: readonly Need[] | undefined;
}

/** A worker that was picked, and why. */
export interface WorkerPick extends Decision {
  peer: Peer;
  policy: string;
  /** The worker with the longest prefix that could be sent to `peer`. It may be `peer` itself. */
  holder: { peer: Peer; tokenCount: number } | undefined;
}

export type Placement = WorkerPick & Booking;

/** The workers of one model that are interchangeable: any of them can continue another's answer. */
export class WorkerPool {
  /** Ready or not. */
  members: readonly Peer[] = [];
  /** Those that take requests now, which prefill workers never do. */
  ready: readonly Peer[] = [];
  /** The longest among the members that take requests. */
  contextLength = 0;
  /** Requests that will want this pool's next worker, even if it has none now. */
  users = 0;
  readonly router: Router;
  readonly #followed = new Map<Peer, { target: Target; stop: AbortController }>();
  readonly #peerOf = new Map<Target, Peer>();
  /** Apart from the main one, so that the two do not take each other's turns. */
  readonly #prefillPolicy: RoutingPolicy;
  #readyTargets: readonly Target[] = [];
  #prefillWorkers: readonly Peer[] = [];
  #shortestContext = 0;

  constructor(
    /** One member's, which stands for all. */
    public card: ModelCard,
    options: RoutingOptions,
  ) {
    this.router = new Router(createPolicy(options));
    this.#prefillPolicy = createPolicy(options);
  }

  /** Equal for the cards of interchangeable workers. */
  static keyOf({ name, fingerprint, input, tokenizer, interchangeGroup }: ModelCard): string {
    return JSON.stringify(
      interchangeGroup ? [name, input, interchangeGroup] : [name, input, fingerprint, tokenizer?.source],
    );
  }

  /** What a client quotes to continue an answer in this pool. */
  get fingerprint(): string {
    const { interchangeGroup, fingerprint } = this.card;
    return interchangeGroup ? `group:${interchangeGroup}` : fingerprint;
  }

  update(members: readonly Peer[]): void {
    const staying = new Set(members);
    for (const [peer, { target }] of this.#followed) {
      if (!staying.has(peer) || peer.instance.card!.blockSize !== target.blockSize) this.#drop(peer);
    }
    for (const peer of members) if (!this.#followed.has(peer)) this.#follow(peer);
    this.members = members;
    const answering = members.filter(({ instance }) => instance.role !== Role.PREFILL);
    this.ready = answering.filter((peer) => peer.ready);
    this.#prefillWorkers = members.filter((peer) => peer.ready && peer.instance.role === Role.PREFILL);
    this.#readyTargets = this.ready.map((peer) => this.#followed.get(peer)!.target);
    if (answering.length === 0) return;
    this.card = sharedCard(answering.map(({ instance }) => instance.card!));
    this.contextLength = Math.max(...answering.map(({ instance }) => instance.card!.contextLength));
    this.#shortestContext = Math.min(...answering.map(contextOf));
  }

  /** The ready worker with this id, or the ready ranks that it stands for. */
  named(id: string): Peer[] {
    return id === "" ? [] : this.ready.filter((peer) => peer.id === id || peer.workerId === id);
  }

  /** The ready targets that are eligible and have room for an answer to the prompt. */
  candidates({ tokenCount }: Prompt, { excluded, only, needs = [] }: Eligibility): readonly Target[] {
    if (!excluded?.size && !only && needs.length === 0 && tokenCount < this.#shortestContext) return this.#readyTargets;
    return this.#readyTargets.filter((target) => {
      const peer = this.#peerOf.get(target)!;
      const isExcluded = excluded?.has(peer.id) || excluded?.has(peer.workerId);
      if (isExcluded || unmetNeed(peer.instance.card!, needs)) return false;
      return (!only || only === peer.id || only === peer.workerId) && tokenCount < contextOf(peer);
    });
  }

  /** Undefined if there is no candidate. It books nothing. */
  pick(prompt: Prompt, eligibility: Eligibility): WorkerPick | undefined {
    const candidates = this.candidates(prompt, eligibility);
    if (candidates.length === 0) return undefined;
    const decision = this.router.decide(candidates, prompt);
    const peer = this.#peerOf.get(decision.target)!;
    const policy = eligibility.only ? "pinned" : this.router.policy.name;
    return { ...decision, peer, policy, holder: this.#bestHolder(decision, peer) };
  }

  /** The best of the ready prefill workers that are `suitable`. It books nothing. */
  pickPrefill(prompt: Prompt, suitable: (peer: Peer) => boolean): (Decision & { peer: Peer }) | undefined {
    const peers = this.#prefillWorkers.filter((peer) => suitable(peer) && prompt.tokenCount < contextOf(peer));
    if (peers.length === 0) return undefined;
    const decision = this.router.decide(
      peers.map((peer) => this.#followed.get(peer)!.target),
      prompt,
      this.#prefillPolicy,
    );
    return { ...decision, peer: this.#peerOf.get(decision.target)! };
  }

  /** Picks and books. */
  place(prompt: Prompt, eligibility: Eligibility): Placement | undefined {
    const pick = this.pick(prompt, eligibility);
    return pick && { ...pick, ...this.router.book(pick, prompt) };
  }

  #bestHolder({ overlapTokens, longestTokens, overlaps }: Decision, chosen: Peer): WorkerPick["holder"] {
    let best = { peer: chosen, tokenCount: overlapTokens };
    for (const [target, peer] of this.#peerOf) {
      if (best.tokenCount >= longestTokens) break;
      const tokenCount = overlaps[target.column]! * target.blockSize;
      if (tokenCount > best.tokenCount && peer.ready && canSendTo(peer, chosen)) best = { peer, tokenCount };
    }
    return best.tokenCount > 0 ? best : undefined;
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

/** A default that some members cannot apply would keep every request from them, so it is left out. */
function sharedCard(cards: readonly ModelCard[]): ModelCard {
  const card = cards[0]!;
  if (!card.samplingDefaults || cards.every(({ features }) => features.includes(Feature.PENALTIES))) return card;
  const { presencePenalty, frequencyPenalty, repetitionPenalty, ...samplingDefaults } = card.samplingDefaults;
  return presencePenalty || frequencyPenalty || repetitionPenalty ? { ...card, samplingDefaults } : card;
}
