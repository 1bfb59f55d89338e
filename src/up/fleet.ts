import { pause } from "../common/abort.js";
import { Notifier } from "../common/notifier.js";
import { messageOf } from "../common/stator-error.js";
import type { Child } from "../supervisor/supervisor.js";
import type { Logger } from "../telemetry/logger.js";
import { sharePort } from "./ports.js";
import { servedModelOf } from "./ranges.js";
import { type Replica, signatureOf } from "./replica.js";

/** Time for gateways to hear that they must hold a service's requests, before its worker leaves. */
const NOTICE_MS = 200;

export interface Host {
  start(replica: Replica): Child;
  /** Whether it has the memory for all of these at once. */
  fits(replicas: readonly Replica[]): boolean;
}

interface Member {
  replica: Replica;
  child: Child;
  state: "starting" | "ready" | "draining";
}

const keyOf = ({ service, index }: Replica): string => `${service.name}[${index}]`;

/**
 * Brings the running processes into line with the replicas that are wanted. A process leaves only once its successor is
 * ready, unless it holds that one's port or memory.
 */
export class Fleet {
  readonly changes = new Notifier();
  /** Hears of each replica that cannot start. */
  onFailure: ((service: string, cause: string) => void) | undefined;
  #wanted: readonly Replica[] = [];
  readonly #members = new Set<Member>();
  /** By service. None of its replicas is started again before `want` says so. */
  readonly #failures = new Map<string, string>();
  /** The keys of replicas that an operator has drained. */
  readonly #drained = new Set<string>();
  /** Those that had to stop before their successors could start. They come back if those cannot. */
  readonly #displaced = new Set<Replica>();

  constructor(
    private readonly host: Host,
    private readonly logger: Logger,
  ) {}

  /** Of the processes that it has now. */
  get replicas(): Replica[] {
    return [...this.#members].map(({ replica }) => replica);
  }

  /** Resolves when the processes that are there now, or their successors, are ready. Rejects if one of them cannot start. */
  async started(): Promise<void> {
    const first = [...this.#members];
    // One that is stopped early never starts.
    await Promise.all(first.map(({ child }) => Promise.race([child.started, child.ended])));
    const names = new Set(first.map(({ replica }) => replica.service.name));
    const isStarting = ({ replica, state }: Member): boolean => state === "starting" && names.has(replica.service.name);
    await this.changes.until(() => ![...this.#members].some(isStarting));
  }

  /** Replicas of the `renewed` services start even if they have failed or been drained. */
  want(replicas: readonly Replica[], renewed: readonly string[]): void {
    this.#wanted = replicas;
    for (const name of renewed) this.#failures.delete(name);
    const kept = replicas.filter(({ service }) => !renewed.includes(service.name)).map(keyOf);
    for (const key of this.#drained) if (!kept.includes(key)) this.#drained.delete(key);
    this.#reconcile();
  }

  count(service: string): number {
    return this.#due.filter((replica) => replica.service.name === service).length;
  }

  /** Undefined while any of its processes serves, or may come to. */
  failureOf(service: string): string | undefined {
    if (this.isReplacing(service)) return undefined;
    const live = this.#live.filter(({ replica }) => replica.service.name === service);
    if (live.some(({ child }) => child.failure === undefined)) return undefined;
    return live[0]?.child.failure ?? this.#failures.get(service);
  }

  isReplacing(service: string): boolean {
    const own = this.#due.filter((replica) => replica.service.name === service);
    return [...this.#displaced].some((old) => own.some((replica) => isAlike(replica, old)));
  }

  get #due(): Replica[] {
    return this.#wanted.filter((replica) => !this.#drained.has(keyOf(replica)));
  }

  get #live(): Member[] {
    return [...this.#members].filter(({ state }) => state !== "draining");
  }

  #reconcile(): void {
    const due = this.#due;
    const memberOf = (replica: Replica): Member | undefined =>
      this.#live.find((member) => keyOf(member.replica) === keyOf(replica) && isSame(member.replica, replica));
    const current = new Set(due.map(memberOf));
    const pending = due.filter((replica) => memberOf(replica)?.state !== "ready");
    const outdated = (): Member[] => this.#live.filter((member) => !current.has(member));
    const successorsOf = (old: Replica): Replica[] => pending.filter((next) => this.#succeeds(next, old));
    for (const member of outdated()) {
      const isStale = member.state === "starting" && !this.#displaced.has(member.replica);
      if (isStale || successorsOf(member.replica).length === 0) this.#stop(member);
    }
    for (const old of this.#displaced) this.#reviewDisplaced(old, successorsOf(old));
    for (const replica of pending) {
      if (memberOf(replica) || this.#failures.has(replica.service.name)) continue;
      current.add(this.#startWhenDue(replica, outdated()));
    }
    this.changes.notify();
  }

  #reviewDisplaced(old: Replica, successors: readonly Replica[]): void {
    if (successors.length === 0) return void this.#displaced.delete(old);
    const isHopeless = successors.every(({ service }) => this.#failures.has(service.name));
    if (isHopeless && !this.replicas.some((other) => other === old || sharePort(other, old))) this.#start(old);
  }

  /** A replica of a service that has shrunk or gone is followed by any other of its model. */
  #succeeds(next: Replica, old: Replica): boolean {
    const isStillWanted = this.#wanted.some((replica) => keyOf(replica) === keyOf(old));
    return isStillWanted ? keyOf(next) === keyOf(old) : isAlike(next, old);
  }

  #startWhenDue(replica: Replica, outdated: readonly Member[]): Member | undefined {
    const all = [...this.#members];
    const key = keyOf(replica);
    const predecessors = outdated.filter((member) => this.#succeeds(replica, member.replica));
    // One replica of a service is replaced at a time, so that the others carry its load.
    const isChanging = ({ replica: other, state }: Member): boolean =>
      other.service.name === replica.service.name && keyOf(other) !== key && state !== "ready";
    if (predecessors.length > 0 && all.some(isChanging)) return undefined;

    const clashing = all.filter((member) => sharePort(member.replica, replica));
    const fits = this.host.fits([...this.replicas, replica]);
    if (fits && clashing.length === 0) return this.#start(replica);
    if (all.some(({ state }) => state === "draining")) return undefined;
    const obstacle = clashing.length > 0 ? outdated.find((member) => clashing.includes(member)) : predecessors[0];
    // The sizes are estimates, so with nothing to wait for, the worker's own check decides.
    if (!obstacle) return this.#start(replica);
    this.#displaced.add(obstacle.replica);
    this.#stop(obstacle, NOTICE_MS);
    return undefined;
  }

  #start(replica: Replica): Member {
    const child = this.host.start(replica);
    const member: Member = { replica, child, state: "starting" };
    this.#members.add(member);
    const ready = (): void => {
      if (member.state !== "starting") return;
      member.state = "ready";
      this.#displaced.delete(replica);
      this.#reconcile();
    };
    const ended = (error?: unknown): void => {
      this.#members.delete(member);
      if (member.state !== "draining") {
        this.#displaced.delete(replica);
        if (error) this.#fail(replica.service.name, messageOf(error));
        else this.#drained.add(keyOf(replica));
      }
      this.#reconcile();
    };
    child.started.then(ready, () => undefined);
    child.ended.then(() => ended(), ended);
    return member;
  }

  #fail(service: string, cause: string): void {
    this.#failures.set(service, cause);
    this.onFailure?.(service, cause);
  }

  #stop(member: Member, delayMs = 0): void {
    member.state = "draining";
    this.logger.info({}, `stopping ${keyOf(member.replica)}`);
    void pause(delayMs).then(() => member.child.stop(1000 * member.replica.values.drainTimeout));
  }
}

function isSame(a: Replica, b: Replica): boolean {
  return a === b || signatureOf(a) === signatureOf(b);
}

/** Whether one can take the other's requests. */
function isAlike(a: Replica, b: Replica): boolean {
  const model = servedModelOf(a);
  return model === servedModelOf(b) && (model !== "" || a.service.role === b.service.role);
}
