import { FairShares } from "../../request/fair-shares.js";
import { Backlogs, type Candidate } from "./backlogs.js";
import { type Waiting, WaitingLines } from "./waiting-lines.js";

/** Requests leave in waves, so their pace is taken over about this many. */
const PACE_TURNS = 256;

/** A request, as a queue sees it. `tokens` and `bytes` are read only when they matter, and must not change. */
export interface Queued<Worker> extends Waiting {
  /** A guess, which is charged until the truth is known. */
  readonly outputTokens: number;
  /** The ready workers that could take it. */
  candidates(): Iterable<Candidate<Worker>>;
  /** It has left the queue. `worker` has room for it, and is undefined if no worker could take it at all. */
  onTurn(worker: Worker | undefined): void;
  /** It was given up, to keep the queue within this limit. */
  onRefusal(limit: string): void;
}

export interface QueueLimits {
  readonly requests: number;
  readonly bytes: number;
}

/** A request's standing with a queue, from its arrival to its end. */
export interface Ticket<Worker> {
  /** It has been sent to this worker, which must compute so many tokens of its prompt. */
  sent(worker: Worker, tokens: number): void;
  /** That worker has given an output, or no longer has it. */
  started(): void;
  /** Leaves the queue if it is still there, and settles the charge. Later calls do nothing. */
  end(computedTokens: number): void;
}

interface Account {
  hasEnded: boolean;
  charged: number;
  unbook?: (() => void) | undefined;
}

/**
 * Holds requests while every worker that could take them is busy, and lets them go in fair order. It does no I/O and
 * keeps no timers, so a replay can drive it in simulated time.
 */
export class FairQueue<Worker> {
  readonly #waiting = new WaitingLines<Queued<Worker>>();
  /** Of the requests that are waiting. */
  readonly #accounts = new Map<Queued<Worker>, Account>();
  readonly #backlogs = new Backlogs<Worker>();
  readonly #shares = new FairShares();
  readonly #pace = { ms: 0, turns: 0 };
  #openTickets = 0;
  #lastTurnAt = 0;
  #isReleasing = false;

  constructor(
    private readonly limits: QueueLimits,
    private readonly now: () => number = () => performance.now(),
  ) {}

  get depth(): number {
    return this.#waiting.size;
  }

  /** Whether every ticket has ended. */
  get idle(): boolean {
    return this.#openTickets === 0;
  }

  /** How long the requests that wait now will take to leave, at the present pace. */
  get drainMs(): number {
    const { ms, turns } = this.#pace;
    return (this.depth * (ms + this.now() - this.#lastTurnAt)) / Math.max(turns, 1);
  }

  /** `onTurn` or `onRefusal` may be called before this returns. */
  enter(request: Queued<Worker>): Ticket<Worker> {
    const account: Account = { hasEnded: false, charged: 0 };
    this.#openTickets++;
    const isLight = !this.#backlogs.has(request.flow) && !this.#waiting.hasLine(request);
    const room = this.depth === 0 || isLight ? this.#roomFor(request) : undefined;
    if (room) this.#letGo(request, account, room.worker);
    else this.#hold(request, account);
    return {
      sent: (worker, tokens) => {
        if (account.hasEnded) return;
        account.unbook?.();
        account.unbook = this.#backlogs.add(worker, { flow: request.flow, tokens });
        this.release();
      },
      started: () => this.#unbook(account),
      end: (computedTokens) => {
        if (account.hasEnded) return;
        account.hasEnded = true;
        this.#openTickets--;
        if (this.#accounts.has(request)) this.#leave(request);
        this.#shares.charge(request.flow, computedTokens - account.charged);
        account.unbook?.();
        account.unbook = undefined;
        this.release();
      },
    };
  }

  /** Lets go all that now have room. Call it when workers come or go. */
  release(): void {
    if (this.#isReleasing) return;
    this.#isReleasing = true;
    try {
      while (this.#releaseOne());
    } finally {
      this.#isReleasing = false;
    }
  }

  #hold(request: Queued<Worker>, account: Account): void {
    if (this.depth === 0) this.#lastTurnAt = this.now();
    this.#accounts.set(request, account);
    this.#waiting.add(request);
    this.release();
    while (this.#accounts.has(request)) {
      const { requests, bytes } = this.limits;
      const measure = this.depth > requests ? "requests" : this.#waiting.bytes > bytes ? "bytes" : undefined;
      const refused = measure && this.#waiting.heaviest(measure, request);
      if (!refused) return;
      this.#leave(refused);
      refused.onRefusal(`${this.limits[measure]} ${measure}`);
    }
  }

  #releaseOne(): boolean {
    /** By lane, the highest priority that found no room. What is no higher waits behind it, or it might never fit. */
    const blocked = new Map<string, number>();
    for (const { flow, lane, entries } of this.#shares.order(this.#waiting.lines)) {
      if (flow.priority >= (blocked.get(lane) ?? Infinity)) continue;
      const { request } = entries[0]!;
      const room = this.#roomFor(request);
      if (!room) {
        blocked.set(lane, flow.priority);
        continue;
      }
      this.#timeTurn();
      const account = this.#accounts.get(request)!;
      this.#leave(request);
      this.#letGo(request, account, room.worker);
      return true;
    }
    return false;
  }

  #timeTurn(): void {
    const [pace, kept, now] = [this.#pace, 1 - 1 / PACE_TURNS, this.now()];
    pace.ms = kept * pace.ms + now - this.#lastTurnAt;
    pace.turns = kept * pace.turns + 1;
    this.#lastTurnAt = now;
  }

  /** Undefined if the request must wait. */
  #roomFor(request: Queued<Worker>): { worker: Worker | undefined } | undefined {
    let hasCandidate = false;
    for (const candidate of request.candidates()) {
      if (this.#backlogs.hasRoom(candidate, request)) return candidate;
      hasCandidate = true;
    }
    return hasCandidate ? undefined : { worker: undefined };
  }

  #leave(request: Queued<Worker>): void {
    this.#accounts.delete(request);
    this.#waiting.remove(request);
  }

  #letGo(request: Queued<Worker>, account: Account, worker: Worker | undefined): void {
    // The room is held until the router has chosen, which may take a call.
    if (worker !== undefined) account.unbook = this.#backlogs.add(worker, request);
    if (this.depth > 0) {
      account.charged = request.tokens + request.outputTokens;
      this.#shares.charge(request.flow, account.charged);
    }
    request.onTurn(worker);
  }

  #unbook(account: Account): void {
    if (!account.unbook) return;
    account.unbook();
    account.unbook = undefined;
    this.release();
  }
}
