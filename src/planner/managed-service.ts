import { isDeepStrictEqual } from "node:util";
import { Backoff } from "../common/backoff.js";
import type { Notifier } from "../common/notifier.js";
import { ControlService } from "../gen/stator/v1/control_pb.js";
import type { ModelCard } from "../gen/stator/v1/model_card_pb.js";
import { Role } from "../gen/stator/v1/register_pb.js";
import type { Peer } from "../mesh/peer.js";
import type { PeerSet } from "../mesh/peer-set.js";
import type { Logger } from "../telemetry/logger.js";
import type { ScaledService, Scaler } from "./scaler.js";
import { Planner } from "./sizing/planner.js";
import type { Decision } from "./sizing/sizer.js";

const STATUS_TIMEOUT_MS = 500;
const PLAN_EVERY_MS = 2000;

export interface ServiceParts {
  peers: PeerSet;
  scaler: Scaler;
  logger: Logger;
  changes: Notifier;
}

/** What a controller knows of one service. Times are on `performance.now`'s clock. */
export class ManagedService {
  count = 0;
  reason = "";
  failure = "";
  /** That of its last ready worker. */
  card: ModelCard | undefined;
  /** Calls that wait for it to have a ready worker. */
  waiters = 0;
  /** When it last came to have one, if it has one now. */
  readySince: number | undefined;
  /** How long that took. */
  startMs = 0;
  /** After a failure, requests do not start it again before this. */
  retryAt = 0;
  readonly #retries = new Backoff(5000, 300_000);
  #askedAt = performance.now();
  /** Counts the changes, so that a reading that was taken before one is not believed after it. */
  #revision = 0;
  #lastPeers: Peer[] = [];
  /** When one of its model's workers last left. That one may have had all the latest requests. */
  #leftAt = -Infinity;
  #planner: Planner | undefined;
  #plannedAt = -Infinity;

  constructor(
    public declared: ScaledService,
    private readonly parts: ServiceParts,
  ) {}

  get hasRange(): boolean {
    return this.declared.minReplicas < this.declared.maxReplicas;
  }

  get isOnDemand(): boolean {
    return this.hasRange && this.declared.minReplicas === 0;
  }

  /** Those that are ready. */
  get workers(): Peer[] {
    return this.#peersOfModel().filter(({ instance }) => instance.role === this.declared.role);
  }

  redeclare(declared: ScaledService): this {
    if (!isDeepStrictEqual(declared, this.declared)) this.#planner = undefined;
    this.declared = declared;
    this.retryAt = 0;
    return this;
  }

  async set(count: number, reason: string): Promise<void> {
    const { scaler, logger, changes } = this.parts;
    const { name } = this.declared;
    this.#revision++;
    await scaler.scale(name, count, reason);
    this.#revision++;
    logger.info({ reason }, `scaling the service ${name} from ${this.count} to ${count}`);
    if (this.count === 0) this.#askedAt = performance.now();
    if (count === 0) this.readySince = undefined;
    else this.failure = "";
    this.count = count;
    this.reason = reason;
    changes.notify();
  }

  /** Catches up with the scaler and the mesh. */
  async refresh(): Promise<void> {
    const { scaler, changes } = this.parts;
    const revision = this.#revision;
    const [count, failure] = await Promise.all([
      scaler.count(this.declared.name),
      scaler.failureOf(this.declared.name),
    ]);
    if (revision !== this.#revision) return;
    const before = [this.count, this.failure, this.card?.fingerprint].join();
    const [worker] = count > 0 ? this.workers : [];
    this.count = count;
    // With no replica left, the cause stays for clients to see.
    if (count > 0) this.failure = failure ?? "";
    if (worker && this.readySince === undefined) {
      this.startMs = performance.now() - this.#askedAt;
      this.#retries.reset();
    }
    // A worker that is lost or replaced starts again from now.
    if (!worker && this.readySince !== undefined) this.#askedAt = performance.now();
    this.readySince = worker && (this.readySince ?? performance.now());
    this.#notePeers();
    this.card = worker?.instance.card ?? this.card;
    if (before !== [this.count, this.failure, this.card?.fingerprint].join()) changes.notify();
  }

  /** The count that its targets call for, if it has any and that differs. Requests decide between zero and one. */
  async plan(): Promise<Decision | undefined> {
    const { declared, workers, count } = this;
    if (!(declared.firstTokenMs ?? declared.interTokenMs) || performance.now() - this.#plannedAt < PLAN_EVERY_MS)
      return undefined;
    this.#plannedAt = performance.now();
    this.#planner ??= new Planner(declared);
    const gateways = [...this.parts.peers].filter(({ ready, instance }) => ready && instance.role === Role.GATEWAY);
    const decision = await this.#planner.plan({ workers, gateways, count });
    return count > 0 && count === this.count ? decision : undefined;
  }

  /** Keeps requests from starting it for a while, since each try may unload other models. */
  holdOff(failure: string): void {
    this.failure = failure;
    if (performance.now() >= this.retryAt) this.retryAt = performance.now() + this.#retries.nextDelayMs();
    this.parts.changes.notify();
  }

  /**
   * How long its model has had no request, on any service's workers. One that does not say counts as busy. Before a
   * first request, `firstUseMs` is taken off, since the one that loaded the model may be waiting for its tokenizer.
   */
  async idleMs(firstUseMs: number): Promise<number> {
    const answers = await Promise.all(this.#notePeers().map(useOf));
    if (this.readySince === undefined || this.waiters > 0) return 0;
    const readyMs = performance.now() - Math.max(this.readySince, this.#leftAt);
    if (answers.every(({ isUnused }) => isUnused)) return Math.max(readyMs - firstUseMs, 0);
    return Math.min(readyMs, ...answers.filter(({ isUnused }) => !isUnused).map(({ idleMs }) => idleMs));
  }

  #notePeers(): Peer[] {
    const peers = this.#peersOfModel();
    if (this.#lastPeers.some((peer) => !peers.includes(peer))) this.#leftAt = performance.now();
    this.#lastPeers = peers;
    return peers;
  }

  #peersOfModel(): Peer[] {
    return [...this.parts.peers].filter(
      ({ state, isHead, instance: { card, failure } }) =>
        state === "ready" && !isHead && !failure && card?.name === this.declared.model && !card.isOverflow,
    );
  }
}

function useOf({ channel }: Peer): Promise<{ idleMs: number; isUnused: boolean }> {
  return channel
    .client(ControlService)
    .getStatus({}, { timeoutMs: STATUS_TIMEOUT_MS })
    .catch(() => ({ idleMs: 0, isUnused: false }));
}
