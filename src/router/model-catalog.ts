import { LRUCache } from "lru-cache";
import { Notifier } from "../common/notifier.js";
import { Code, invalid, quote, StatorError } from "../common/stator-error.js";
import { type ModelCard, ModelKind } from "../gen/stator/v1/model_card_pb.js";
import type { ServiceStatus } from "../gen/stator/v1/planner_pb.js";
import { Role } from "../gen/stator/v1/register_pb.js";
import type { Peer } from "../mesh/peer.js";
import type { PeerSet } from "../mesh/peer-set.js";
import { PlannerLinks } from "../mesh/planner-links.js";
import { generates, isGenerating, kindsOf, takesKind } from "../request/model-kinds.js";
import type { ListedModel } from "../rpc/models.js";
import { isPattern, type ModelAlias, matches } from "./model-aliases.js";
import { servesName } from "./requirements.js";
import { WorkerPool } from "./worker-pool.js";

const MAX_FAILURES = 32;
const MAX_REMEMBERED_NAMES = 1024;
const FAILURE_MEMORY_MS = 10 * 60_000;
/** For so long after its last worker has gone, a model is taken to be restarting. */
const RESTART_MS = 5 * 60_000;

export interface ModelFailure {
  model: string;
  instance: string;
  cause: string;
}

/** The models of a namespace, learnt from the cards of its workers and from what its planners declare. */
export class ModelCatalog {
  /** Fires after the pools have caught up with a change in the mesh. */
  readonly changes = new Notifier();
  readonly planners: PlannerLinks;
  readonly #pools = new Map<string, WorkerPool>();
  /** By model name, oldest first. A worker that fails also exits, so its record does not stay to be read. */
  readonly #failures = new Map<string, ModelFailure & { at: number }>();
  /** No pattern takes these, or another model would answer for one whose workers are restarting. */
  readonly #onceServed = new LRUCache<string, true>({ max: MAX_REMEMBERED_NAMES });
  /** The cards of pools that have lately lost their last worker, by model name. A client should try these again. */
  readonly #departed = new LRUCache<string, ModelCard>({ max: MAX_REMEMBERED_NAMES, ttl: RESTART_MS });
  readonly #stopListening: () => void;

  constructor(
    private readonly peers: PeerSet,
    private readonly createPool: (card: ModelCard) => WorkerPool,
    private readonly isWanted: (card: ModelCard) => boolean = () => true,
    public aliases: readonly ModelAlias[] = [],
  ) {
    this.planners = new PlannerLinks(peers);
    this.planners.changes.listen(() => this.changes.notify());
    this.#stopListening = peers.changes.listen(() => this.#update());
    this.#update();
  }

  get pools(): WorkerPool[] {
    return [...this.#pools.values()];
  }

  /** Why workers that have joined may not be known. */
  get registryFault(): string | undefined {
    return this.peers.registry.fault;
  }

  /** How many times a peer has stopped being ready. */
  get departures(): number {
    return this.peers.departures;
  }

  /** Of all that send requests to workers: gateways and processors. */
  get gatewayIds(): string[] {
    const sends = ({ ready, instance }: Peer): boolean =>
      ready && [Role.GATEWAY, Role.PROCESSOR].includes(instance.role);
    return [...this.peers].filter(sends).map(({ id }) => id);
  }

  /** The names of the models that can be served now. */
  get models(): string[] {
    return namesOf(this.pools.filter(({ ready }) => ready.some(isWorker)));
  }

  /** Those, and the ones that a request would load. */
  get offered(): string[] {
    return [...new Set([...this.models, ...this.#onDemand.map(({ model }) => model)])].sort();
  }

  /** The name of each adapter on offer, with that of its base. */
  get adapters(): Map<string, string> {
    const cards = this.pools.flatMap(({ ready }) => ready.map(({ instance }) => instance.card!));
    const unloaded = this.#onDemand.filter(({ model, adapters }) => adapters.length > 0 && this.asleep(model));
    return new Map([
      ...unloaded.flatMap(({ model, adapters }) => adapters.map((name) => [name, model] as const)),
      ...cards.flatMap((card) => card.adapters.map(({ name }) => [name, card.name] as const)),
    ]);
  }

  /** Declared models whose first worker is on its way. */
  get loading(): string[] {
    const starting = this.planners.declared.filter(({ service }) => service.replicas > 0 && !service.failure);
    const { models } = this;
    return [...new Set(starting.map(({ service }) => service.model))].filter((name) => name && !models.includes(name));
  }

  /** The served name of a model that a request would have to load first. Undefined for any other. */
  asleep(asked: string): string | undefined {
    const { offered } = this;
    const served = asked === "" && offered.length === 1 ? offered[0]! : this.resolve(asked);
    const name = this.#declared(served)?.model ?? served;
    if (!this.#onDemand.some(({ model }) => model === name)) return undefined;
    const isUp = (peer: Peer): boolean =>
      peer.state === "ready" && isWorker(peer) && peer.instance.role !== Role.PREFILL;
    return this.pools.some(({ card, members }) => card.name === name && members.some(isUp)) ? undefined : name;
  }

  get #onDemand(): ServiceStatus[] {
    return this.planners.declared.map(({ service }) => service).filter(({ wakes }) => wakes);
  }

  #declared(name: string): ServiceStatus | undefined {
    const has = ({ model, adapters }: ServiceStatus): boolean => model === name || adapters.includes(name);
    return this.planners.declared.find(({ service }) => name !== "" && has(service))?.service;
  }

  /** Recent failures of models that have no ready worker. */
  get failures(): ModelFailure[] {
    const recent = [...this.#failures.values()].filter(({ at }) => performance.now() - at < FAILURE_MEMORY_MS);
    return recent.map(({ model, instance, cause }) => ({ model, instance, cause }));
  }

  /** The models on offer, their adapters, and then exact aliases. `asked` is listed too if a pattern covers it. */
  list(asked?: string, allowedModels?: readonly string[]): ListedModel[] {
    const { adapters } = this;
    const names = [...this.offered, ...[...adapters.keys()].sort()];
    const models = names.filter((model) => this.isAmong(model, allowedModels));
    const exact = this.aliases.map(({ name }) => name).filter((name) => !isPattern(name));
    return [...new Set([...models, ...exact, ...(asked ? [asked] : [])])].flatMap((name) => {
      const model = this.resolve(name);
      if (!models.includes(model)) return [];
      const origin = {
        ...(model !== name && { aliasOf: model }),
        ...(adapters.has(model) && { parent: adapters.get(model)! }),
      };
      const unloaded = this.asleep(model) && this.#declared(model);
      if (unloaded) return [{ name, contextLength: unloaded.contextLength, kinds: unloaded.kinds, ...origin }];
      const cards = this.find(model).map(({ card }) => card);
      const contextLength = Math.max(...cards.map((card) => card.contextLength));
      const kinds = [...new Set(cards.flatMap(kindsOf))].sort();
      const embedder = cards.find((card) => takesKind(card, ModelKind.EMBEDDINGS));
      const vectors = embedder && { dimensions: embedder.dimensions, promptNames: embedder.promptNames };
      return [{ name, contextLength, kinds, ...vectors, ...origin }];
    });
  }

  /** Whether `name` stands for the same model as any of `names`. True if those are not given. */
  isAmong(name: string, names: readonly string[] | undefined): boolean {
    return names?.some((other) => this.resolve(other) === this.resolve(name)) ?? true;
  }

  /** The name that `name` stands for. A served name wins over an exact alias, and that over the first pattern. */
  resolve(name: string): string {
    const { aliases } = this;
    if (aliases.length === 0 || aliases.some(({ model }) => model === name)) return name;
    if (this.pools.some(({ card, members }) => servesName(card, name) && members.some(isWorker))) return name;
    if (this.#declared(name)) return name;
    const exact = aliases.find((alias) => alias.name === name);
    if (exact) return exact.model;
    if (this.#onceServed.has(name)) return name;
    return aliases.find((alias) => matches(alias.name, name))?.model ?? name;
  }

  /** The pools of a model or its alias, or of the only model for `kind` if `asked` is empty. Throws if there are none. */
  find(asked: string, kind = ModelKind.COMPLETIONS): WorkerPool[] {
    let name = asked === "" && !isGenerating(kind) ? "" : this.resolve(asked);
    let present = this.pools.filter(({ members }) => members.length > 0);
    if (name === "" && present.length > 0 && !present.some(({ card }) => doesWork(card, kind)))
      name = [...this.#departed.values()].find((card) => doesWork(card, kind))?.name ?? "";
    if (name === "") present = preferKind(present, kind);
    const known = namesOf(present.filter(({ members }) => members.some(isWorker)));
    if (name === "") this.#checkUnambiguous(known);
    const pools = present.filter(({ card }) => known.includes(card.name) && (name === "" || servesName(card, name)));
    if (pools.length > 0) return pools;
    const declared = this.#declared(name);
    // While its base runs, a declared adapter that no worker has was removed by an operator.
    if (declared && (declared.model === name || !this.models.includes(declared.model)))
      throw new StatorError(Code.Unavailable, `the model ${quote(name)} ${standingOf(declared)}`);
    const failure = this.failures.find(({ model }) => name === "" || model === name);
    if (failure) throw new StatorError(Code.Unavailable, `the model ${quote(failure.model)} failed: ${failure.cause}`);
    const served = [...new Set([...known, ...this.offered])];
    if (served.length === 0 || name === "")
      throw new StatorError(Code.Unavailable, `no model is ready yet: ${this.registryFault ?? "no worker has joined"}`);
    if (this.#departed.has(name) || this.#hasDepartedBase(name))
      throw new StatorError(Code.Unavailable, `the model ${quote(name)} has no ready worker`);
    const aliases = this.aliases.filter(({ model }) => model === name).map((alias) => quote(alias.name));
    const note = aliases.length > 0 ? `, which --model-alias gives for ${aliases.join(", ")},` : "";
    const names = [...served, ...this.adapters.keys()].map(quote).join(", ");
    const message = `the model ${quote(name)}${note} is not served; the models are ${names}`;
    throw new StatorError(Code.NotFound, message, { field: "model" });
  }

  #hasDepartedBase(adapter: string): boolean {
    const isGone = ({ name }: ModelCard): boolean => !this.pools.some(({ card }) => card.name === name);
    return [...this.#departed.values()].some((card) => servesName(card, adapter) && isGone(card));
  }

  /** Which models are loaded must not decide what a request that names none means. */
  #checkUnambiguous(known: readonly string[]): void {
    const names = this.#onDemand.some(({ minReplicas }) => minReplicas === 0) ? this.offered : known;
    if (names.length > 1) throw invalid("model", `must be one of ${names.map(quote).join(", ")}`, "");
  }

  encoderCards(name: string): ModelCard[] {
    const encoders = [...this.peers].filter(({ present, instance }) => present && instance.role === Role.ENCODER);
    return encoders.flatMap(({ instance: { card } }) => (card?.name === name ? [card] : []));
  }

  close(): void {
    this.#stopListening();
    this.planners.close();
    for (const pool of this.pools) pool.update([]);
  }

  #update(): void {
    const members = new Map<string, Peer[]>([...this.#pools.keys()].map((key) => [key, []]));
    for (const peer of this.peers) {
      const { card, failure, id, role } = peer.instance;
      for (const { name } of card ? [card, ...card.adapters] : []) this.#onceServed.set(name, true);
      if (card && failure) this.#recordFailure({ model: card.name, instance: id, cause: failure });
      if (!card || failure || !peer.present || peer.isHead || role === Role.ENCODER || !this.isWanted(card)) continue;
      const key = WorkerPool.keyOf(card);
      if (!this.#pools.has(key)) this.#pools.set(key, this.createPool(card));
      if (!members.get(key)?.push(peer)) members.set(key, [peer]);
    }
    for (const [key, pool] of this.#pools) {
      pool.update(members.get(key)!);
      if (pool.ready.some(isWorker)) this.#failures.delete(pool.card.name);
      if (pool.members.length > 0) continue;
      this.#pools.delete(key);
      this.#departed.set(pool.card.name, pool.card);
    }
    this.changes.notify();
  }

  #recordFailure(failure: ModelFailure): void {
    this.#failures.delete(failure.model);
    this.#failures.set(failure.model, { ...failure, at: performance.now() });
    if (this.#failures.size > MAX_FAILURES) this.#failures.delete(this.#failures.keys().next().value!);
  }
}

/** Where none is of the kind, one model's are kept, so that the error can say what that one does. */
function preferKind(pools: WorkerPool[], kind: ModelKind): WorkerPool[] {
  const fitting = pools.filter(({ card }) => doesWork(card, kind));
  if (fitting.length > 0) return fitting;
  const [first] = namesOf(pools);
  return pools.filter(({ card }) => card.name === first);
}

function standingOf({ failure, replicas, name }: ServiceStatus): string {
  if (failure) return `failed: ${failure}`;
  return replicas > 0
    ? "is loading, and has no ready worker yet"
    : `has no ready worker: the service ${name} has 0 replicas`;
}

function doesWork(card: ModelCard, kind: ModelKind): boolean {
  return isGenerating(kind) ? generates(card) : takesKind(card, kind);
}

/** A processor serves nothing without workers behind it. */
function isWorker({ instance }: Peer): boolean {
  return instance.role !== Role.PROCESSOR;
}

function namesOf(pools: readonly WorkerPool[]): string[] {
  return [...new Set(pools.map(({ card }) => card.name))].sort();
}
