import type { ModelCard } from "../gen/stator/v1/model_card_pb.js";
import { Role } from "../gen/stator/v1/register_pb.js";
import type { Peer } from "../mesh/peer.js";
import type { Prompt } from "./prompt.js";
import { canServe, fingerprintOf, type Requirements } from "./requirements.js";
import { type Booking, type Decision, Router } from "./router.js";
import { createPolicy, type RoutingOptions, type RoutingPolicy } from "./routing-policy.js";
import type { Seat } from "./seats.js";
import { contentOf, sharedCard } from "./shared-card.js";
import type { Following, Target } from "./target.js";
import { type Watched, WorkerWatch } from "./worker-watch.js";

/** A worker that was picked, and why. */
export interface WorkerPick extends Decision {
  peer: Peer;
  policy: string;
  /** The worker with the longest prefix that could be sent to `peer`. It may be `peer` itself. */
  holder: { peer: Peer; tokenCount: number } | undefined;
}

export type Placement = WorkerPick & Booking;

/** Picks a worker of a pool and books it. Undefined if no ready worker meets the requirements. */
export interface Placer {
  /** Learns where the prompt is cached, if the pool cannot know. The queue then charges only for the rest. */
  lookUp?(pool: WorkerPool, prompt: Prompt): Promise<void>;
  place(
    pool: WorkerPool,
    prompt: Prompt,
    requirements: Requirements,
    traceparent: string,
  ): Promise<Placement | undefined>;
}

export const LOCAL_PLACER: Placer = { place: async (pool, prompt, requirements) => pool.place(prompt, requirements) };

/** A catalog asks for every worker's key at each change in the mesh. */
const keys = new WeakMap<ModelCard, string>();

/** A pool's place among the other processes that route. */
export interface PoolRole {
  /** Defaults to what the policy needs. It is asked again at each change in the mesh. */
  follows?: ((worker: Peer) => Following) | undefined;
  seat?: (() => Seat) | undefined;
}

/** The workers of one model that are interchangeable: any of them can continue another's answer. */
export class WorkerPool {
  /** Ready or not. */
  members: readonly Peer[] = [];
  /** Those that answer requests, which prefill workers do not. */
  answering: readonly Peer[] = [];
  /** Those of them that are ready. */
  ready: readonly Peer[] = [];
  readonly key: string;
  readonly router: Router;
  readonly #watch: WorkerWatch;
  /** Apart from the main one, so that the two do not take each other's turns. */
  readonly #prefillPolicy: RoutingPolicy;
  readonly #loadPolicy: RoutingPolicy;
  #prefillWorkers: readonly Peer[] = [];
  /** One ready worker for each different card. */
  #samples: readonly Peer[] = [];
  /** The candidates for a request that every ready worker can take, as nearly all are. */
  #usual: { peers: readonly Peer[]; targets: readonly Target[] } = { peers: [], targets: [] };

  constructor(
    /** Stands for all that answer. */
    public card: ModelCard,
    options: RoutingOptions,
    { follows, seat }: PoolRole = {},
  ) {
    this.key = WorkerPool.keyOf(card);
    this.router = new Router(createPolicy(options), undefined, seat);
    this.#watch = new WorkerWatch(this.router.view, follows ?? (() => this.router.policy.needs));
    this.#prefillPolicy = createPolicy(options);
    this.#loadPolicy = createPolicy({ ...options, router: "least-loaded" });
  }

  /** Equal for the cards of interchangeable workers. */
  static keyOf(card: ModelCard): string {
    const { name, fingerprint, input, tokenizer, interchangeGroup } = card;
    const parts = interchangeGroup ? [name, input, interchangeGroup] : [name, input, fingerprint, tokenizer?.source];
    if (!keys.has(card)) keys.set(card, JSON.stringify(card.isOverflow ? [...parts, "overflow"] : parts));
    return keys.get(card)!;
  }

  /** What a client quotes to continue an answer in this pool. */
  get fingerprint(): string {
    return fingerprintOf(this.card);
  }

  /** How many times as fast prompts are computed as the answering workers could do it alone. */
  get prefillTimes(): number {
    return 1 + this.#prefillWorkers.length / Math.max(this.ready.length, 1);
  }

  /** The members whose cache events this process follows. */
  get indexed(): readonly Watched[] {
    return this.#watch.indexed;
  }

  update(members: readonly Peer[]): void {
    this.#watch.update(members);
    this.members = members;
    this.answering = members.filter(({ instance }) => instance.role !== Role.PREFILL);
    this.ready = this.answering.filter((peer) => peer.ready);
    this.#prefillWorkers = members.filter((peer) => peer.ready && peer.instance.role === Role.PREFILL);
    for (const peers of [this.ready, this.#prefillWorkers]) {
      const inOrder = peers.toSorted((a, b) => (a.id < b.id ? -1 : 1));
      for (const [position, peer] of inOrder.entries()) this.targetOf(peer).position = position;
    }
    this.#samples = [...new Map(this.ready.map((peer) => [contentOf(peer.instance.card!), peer])).values()];
    const quick = preferQuick(this.ready);
    this.#usual = { peers: quick, targets: quick.map((peer) => this.targetOf(peer)) };
    if (this.answering.length > 0) this.card = sharedCard(this.answering.map(({ instance }) => instance.card!));
  }

  /** The ready worker with this id, or the ready ranks that it stands for. */
  named(id: string): Peer[] {
    return id === "" ? [] : this.ready.filter((peer) => peer.isNamed(id));
  }

  /** Workers that are set aside as slow count only if there is no other. */
  candidates(requirements: Requirements): readonly Peer[] {
    const namesWorkers = requirements.workerId || requirements.excluded?.size;
    if (!namesWorkers && this.#samples.every((peer) => canServe(peer, requirements))) return this.#usual.peers;
    return preferQuick(this.ready.filter((peer) => canServe(peer, requirements)));
  }

  /** `member` must be one. */
  targetOf(member: Peer): Target {
    return this.#watch.byPeer.get(member)!.target;
  }

  /** `id` is a worker's, or a rank's own. */
  targetById(id: string): Target | undefined {
    return this.#watch.byId.get(id)?.target;
  }

  /** Undefined if there is no candidate. It books nothing. */
  pick(prompt: Prompt, requirements: Requirements): WorkerPick | undefined {
    const decision = this.#decide(this.candidates(requirements), prompt, this.router.policy);
    const policy = requirements.workerId && !this.card.resumable ? "pinned" : this.router.policy.name;
    return decision && { ...decision, policy, holder: this.#bestHolder(decision, decision.peer) };
  }

  /** The best of the ready prefill workers that can compute the prompt for `receiver`. It books nothing. */
  pickPrefill(prompt: Prompt, receiver: Peer, adapter?: string): (Decision & { peer: Peer }) | undefined {
    const { tokenCount } = prompt;
    const hasAdapter = ({ instance }: Peer): boolean =>
      !adapter || instance.card!.adapters.some(({ digest }) => digest === adapter);
    const peers = this.#prefillWorkers.filter(
      (peer) => canSendTo(peer, receiver) && canServe(peer, { tokenCount }) && hasAdapter(peer),
    );
    return this.#decide(preferQuick(peers), prompt, this.#prefillPolicy);
  }

  /** Picks and books. */
  place(prompt: Prompt, requirements: Requirements): Placement | undefined {
    const pick = this.pick(prompt, requirements);
    return pick && { ...pick, ...this.router.book(pick, prompt) };
  }

  /** For work that no cache helps with: books the least loaded worker, whatever the pool's policy. */
  placeByLoad(prompt: Prompt, requirements: Requirements): Placement | undefined {
    const decision = this.#decide(this.candidates(requirements), prompt, this.#loadPolicy);
    const policy = requirements.workerId ? "pinned" : this.#loadPolicy.name;
    return decision && { ...decision, policy, holder: undefined, ...this.router.book(decision, prompt) };
  }

  #decide(peers: readonly Peer[], prompt: Prompt, policy: RoutingPolicy): (Decision & { peer: Peer }) | undefined {
    if (peers.length === 0) return undefined;
    const targets = peers === this.#usual.peers ? this.#usual.targets : peers.map((peer) => this.targetOf(peer));
    const decision = this.router.decide(targets, prompt, policy);
    return { ...decision, peer: peers[targets.indexOf(decision.target)]! };
  }

  #bestHolder({ overlapTokens, longestTokens, overlaps }: Decision, chosen: Peer): WorkerPick["holder"] {
    let best = { peer: chosen, tokenCount: overlapTokens };
    for (const { target, peer } of this.#watch.byPeer.values()) {
      if (best.tokenCount >= longestTokens) break;
      const tokenCount = overlaps[target.column]! * target.blockSize;
      if (tokenCount > best.tokenCount && peer.ready && !peer.setAside && canSendTo(peer, chosen))
        best = { peer, tokenCount };
    }
    return best.tokenCount > 0 ? best : undefined;
  }
}

function preferQuick(peers: readonly Peer[]): readonly Peer[] {
  const quick = peers.filter(({ setAside }) => !setAside);
  return quick.length > 0 ? quick : peers;
}

export function canSendTo({ instance: sender }: Peer, { instance: receiver }: Peer): boolean {
  const [from, to] = [sender.card!, receiver.card!];
  return sender.kvTransferAddress !== "" && from.blockSize === to.blockSize && from.fingerprint === to.fingerprint;
}
