import { pause } from "../common/abort.js";
import { Mutex } from "../common/mutex.js";
import { Code, messageOf, quote, StatorError } from "../common/stator-error.js";
import { Role } from "../gen/stator/v1/register_pb.js";
import type { PeerSet } from "../mesh/peer-set.js";
import type { ManagedService } from "./managed-service.js";
import type { Scaler } from "./scaler.js";

const POLL_MS = 100;
const ASKED_FOR = "a request asked for it";
const NEVER = new AbortController().signal;

export interface Patience {
  /** A model counts as idle after this long without a request. It covers the way from a gateway to a worker. */
  graceMs: number;
  /** How long a model that has just loaded is kept for its first request. */
  firstUseMs: number;
  /** How long a model waits for another to fall idle, and the least that a busy one keeps its place. */
  turnMs: number;
}

export const DEFAULT_PATIENCE: Patience = { graceMs: 1000, firstUseMs: 10_000, turnMs: 10_000 };
/** A busy model also keeps its place for this many times its start, so that most of the time goes to answers. */
const TURN_IN_STARTS = 3;
/** A start that had to download the model must not earn a turn that outlasts the requests that wait. */
const MAX_TURN_MS = 180_000;

/** Loads models when requests ask for them, and unloads those that are idle or must make room. */
export class OnDemand {
  /** Services get their room in the order in which they asked, so a large one is not passed for ever. */
  readonly #room = new Mutex();

  constructor(
    private readonly services: () => readonly ManagedService[],
    private readonly peers: PeerSet,
    private readonly scaler: Scaler,
    private readonly patience: Patience,
  ) {}

  /** Starts the services of one model, and waits for the first worker that can answer. */
  async wake(services: readonly ManagedService[], signal: AbortSignal): Promise<void> {
    const answering = services.filter(({ declared }) => [Role.WORKER, Role.DECODE].includes(declared.role));
    const isReady = (): boolean => answering.some(({ count, workers }) => count > 0 && workers.length > 0);
    for (const service of services) service.waiters++;
    try {
      for (const service of services) await this.#load(service, signal);
      for (; !signal.aborted; await this.peers.changes.until(isReady, { signal, timeoutMs: 5 * POLL_MS })) {
        await Promise.all(answering.map((service) => service.refresh()));
        if (isReady()) return;
        if (answering.every(({ count, failure }) => failure || count === 0)) throw cannotStart(answering);
      }
      signal.throwIfAborted();
    } finally {
      for (const service of services) service.waiters--;
    }
  }

  async unloadIfUnused(service: ManagedService): Promise<void> {
    const { count, failure, workers, declared } = service;
    if (count === 0) return;
    if (failure && workers.length === 0) {
      service.holdOff(failure);
      await service.set(0, "it cannot start");
    } else if (
      (await service.idleMs(this.patience.firstUseMs)) >= Math.max(declared.idleTimeoutMs, this.patience.graceMs)
    ) {
      await service.set(0, `it has had no request for ${declared.idleTimeoutMs / 1000} s`);
    }
  }

  /** A request waits for one worker, which starts sooner alone. Without a target, the rest follow into free memory. */
  async fillUp(service: ManagedService): Promise<void> {
    const { name, maxReplicas, firstTokenMs, interTokenMs } = service.declared;
    const isDue = (): boolean =>
      service.reason === ASKED_FOR &&
      service.workers.length >= service.count &&
      service.count > 0 &&
      !this.#isRoomWanted;
    if (firstTokenMs || interTokenMs || service.count >= maxReplicas || !isDue()) return;
    await this.#room.run(NEVER, async () => {
      const counts = new Map(this.services().map(({ declared, count }) => [declared.name, count]));
      const shortage = await this.scaler.shortage?.(counts.set(name, service.count + 1));
      if (!shortage && isDue()) await service.set(service.count + 1, ASKED_FOR);
    });
  }

  /** A model that waits for its first replica comes before any other's second. */
  get #isRoomWanted(): boolean {
    return this.services().some((service) => service.waiters > 0 && service.count === 0);
  }

  /** Throws unless there is room, once idle models have made it. */
  async resize(service: ManagedService, count: number, reason: string): Promise<void> {
    if (await this.resizeIfRoom(service, count, reason)) return;
    const cause = this.#isRoomWanted ? "while another model waits for room" : "beside the others";
    const message = `there is no memory for ${count} replicas of the service ${service.declared.name} ${cause}`;
    throw new StatorError(Code.FailedPrecondition, message, { field: "replicas" });
  }

  async resizeIfRoom(service: ManagedService, count: number, reason: string): Promise<boolean> {
    if (count <= service.count) return service.set(count, reason).then(() => true);
    if (this.#isRoomWanted) return false;
    return this.#room.run(NEVER, () => this.#growIfRoom(service, count, reason, false));
  }

  async #load(service: ManagedService, signal: AbortSignal): Promise<void> {
    if (!service.isOnDemand) return;
    await service.refresh();
    const isDue = (): boolean => service.count === 0 && performance.now() >= service.retryAt;
    if (!isDue()) return;
    const turnAt = performance.now() + this.patience.turnMs;
    try {
      // A model's first sizing may wait for the hub, so it is done before any other has to wait behind it.
      await this.scaler.shortage?.(new Map([[service.declared.name, 1]]));
      await this.#room.run(signal, async () => {
        while (isDue() && !signal.aborted) {
          if (await this.#growIfRoom(service, 1, ASKED_FOR, performance.now() > turnAt)) return;
          await pause(POLL_MS, signal);
        }
      });
    } catch (error) {
      signal.throwIfAborted();
      service.holdOff(messageOf(error));
    }
  }

  /** It unloads nothing unless that makes enough room. */
  async #growIfRoom(service: ManagedService, count: number, reason: string, takesTurn: boolean): Promise<boolean> {
    const others = this.services().filter((other) => other !== service);
    const shortageWithout = async (gone: readonly ManagedService[]): Promise<string | undefined> => {
      const counts = others.map((other) => [other.declared.name, gone.includes(other) ? 0 : other.count] as const);
      return this.scaler.shortage?.(new Map([...counts, [service.declared.name, count]]));
    };
    const leaving: ManagedService[] = [];
    if (await shortageWithout(leaving)) {
      const movable = others.filter((other) => other.isOnDemand && other.declared.model !== service.declared.model);
      const lasting = await shortageWithout(movable);
      if (lasting) throw new StatorError(Code.FailedPrecondition, lasting);
      const candidates = await this.#inOrderOfLeaving(movable, takesTurn);
      do {
        if (candidates.length === 0) return false;
        leaving.push(candidates.shift()!);
      } while (await shortageWithout(leaving));
      // A small model that came early in the order may not have to go after all.
      for (const other of leaving.toReversed().slice(1))
        if (!(await shortageWithout(leaving.filter((each) => each !== other))))
          leaving.splice(leaving.indexOf(other), 1);
    }
    for (const other of leaving) await other.set(0, `the service ${service.declared.name} needs its memory`);
    await service.set(count, reason);
    return true;
  }

  /** Idle models, the least recently used first. With `takesTurn`, busy ones that have had their turn follow. */
  async #inOrderOfLeaving(services: readonly ManagedService[], takesTurn: boolean): Promise<ManagedService[]> {
    const { graceMs, firstUseMs, turnMs } = this.patience;
    const loaded = services.filter(({ count, readySince }) => count > 0 && readySince !== undefined);
    const readings = await Promise.all(
      loaded.map(async (service) => ({ service, idleMs: await service.idleMs(firstUseMs) })),
    );
    const idle = readings.filter(({ idleMs }) => idleMs >= graceMs).sort((a, b) => b.idleMs - a.idleMs);
    const hasHadTurn = ({ readySince = Infinity, startMs }: ManagedService): boolean =>
      takesTurn && performance.now() - readySince >= Math.max(turnMs, Math.min(TURN_IN_STARTS * startMs, MAX_TURN_MS));
    const busy = loaded.filter(hasHadTurn).sort((a, b) => a.readySince! - b.readySince!);
    return [...new Set([...idle.map(({ service }) => service), ...busy])];
  }
}

function cannotStart(services: readonly ManagedService[]): StatorError {
  const failed = services.find(({ failure }) => failure);
  if (!failed) return new StatorError(Code.Unavailable, "the model has no replicas");
  const message = `the model ${quote(failed.declared.model)} cannot start: ${failed.failure}`;
  return new StatorError(Code.FailedPrecondition, message);
}
