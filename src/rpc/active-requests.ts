import { getHeapStatistics } from "node:v8";
import { Notifier } from "../common/notifier.js";
import { Code, StatorError } from "../common/stator-error.js";
import type { Start } from "../gen/stator/v1/generate_pb.js";
import type { Caller } from "./admission.js";
import { type Claimant, Shares } from "./shares.js";

/** Longer delays overflow Node's timers. */
export const MAX_TIMEOUT_MS = 2 ** 31 - 1;

/** A request that a server has accepted. Its signal's reason is always a StatorError. */
export interface ActiveRequest {
  readonly signal: AbortSignal;
  readonly caller?: Caller | undefined;
  /** Takes places among the server's requests, and bytes of their memory, until it ends. Throws if there is no room. */
  take(places: number, bytes: number): void;
  /** Stops counting it. With a reason it is also aborted. Later calls do nothing. */
  end(reason?: StatorError): void;
}

/** Counts a server's requests, whatever protocol they came by, in order to bound and to drain them. */
export class ActiveRequests {
  /** How many requests were turned away before they began, by why. Whoever guards the server may add reasons. */
  readonly rejections: Record<string, number> = { full: 0, draining: 0 };
  /** Hears of each request that was turned away before its handler had it, with what was read of it. */
  onRefused: ((caller: Caller, starts: readonly Start[], error: unknown, requestId?: string) => void) | undefined;
  /** Whether no request has come yet. */
  isUnused = true;
  readonly #requests = new Set<ActiveRequest>();
  readonly #changes = new Notifier();
  readonly #places: Shares;
  readonly #memory: Shares;
  #placeless = 0;
  #draining = false;
  #lastEndedAt = performance.now();

  /** Node sizes its heap by the container's memory, so `memoryBytes` follows that too. */
  constructor(
    private readonly serverName: string,
    limit: number,
    memoryBytes = Math.floor(getHeapStatistics().heap_size_limit / 3),
  ) {
    this.#places = new Shares(limit);
    this.#memory = new Shares(memoryBytes);
  }

  /** Each choice counts, and so does a request whose body is still arriving. */
  get size(): number {
    return this.#places.used + this.#placeless;
  }

  /** How long it has had no request. */
  get idleMs(): number {
    return this.size > 0 ? 0 : performance.now() - this.#lastEndedAt;
  }

  get draining(): boolean {
    return this.#draining;
  }

  /** Throws if the server is draining or full. A `timeoutMs` of 0 is no limit. */
  begin(timeoutMs = 0): ActiveRequest {
    const request = this.open({}, timeoutMs);
    try {
      request.take(1, 0);
    } catch (error) {
      request.end();
      throw error;
    }
    return request;
  }

  /** As `begin`, but it takes no place yet, so that stalled uploads keep nobody out. A drain does wait for it. */
  open(claimant: Claimant & { caller?: Caller }, timeoutMs = 0): ActiveRequest {
    if (this.#draining) {
      this.rejections.draining!++;
      throw new StatorError(Code.Unavailable, `${this.serverName} is draining`);
    }
    const held = { places: 0, bytes: 0 };
    const controller = new AbortController();
    const request: ActiveRequest = {
      signal: controller.signal,
      caller: claimant.caller,
      take: (places, bytes) => {
        if (!this.#requests.has(request)) return;
        this.#checkRoom(places, bytes, held.bytes, claimant);
        if (held.places === 0 && places > 0) this.#placeless--;
        held.places += places;
        held.bytes += bytes;
        this.#places.add(places, claimant);
        this.#memory.add(bytes, claimant);
      },
      end: (reason) => {
        if (!this.#requests.delete(request)) return;
        if (held.places === 0) this.#placeless--;
        this.#places.add(-held.places, claimant);
        this.#memory.add(-held.bytes, claimant);
        this.#lastEndedAt = performance.now();
        clearTimeout(timer);
        if (reason) controller.abort(reason);
        this.#changes.notify();
      },
    };
    const expire = (): void =>
      request.end(new StatorError(Code.DeadlineExceeded, `the request passed its timeout of ${timeoutMs} ms`));
    const timer = timeoutMs > 0 ? setTimeout(expire, Math.min(timeoutMs, MAX_TIMEOUT_MS)) : undefined;
    this.#requests.add(request);
    this.isUnused = false;
    this.#placeless++;
    return request;
  }

  #checkRoom(places: number, bytes: number, heldBytes: number, claimant: Claimant): void {
    const { largestShare } = this.#memory;
    // No retry would help.
    if (heldBytes + bytes > largestShare) {
      const rule = `must take at most ${largestShare} bytes of the memory of ${this.serverName}`;
      throw new StatorError(Code.InvalidArgument, `the request and its response ${rule}, got ${heldBytes + bytes}`);
    }
    this.#checkShare(this.#places, places, "requests", claimant);
    this.#checkShare(this.#memory, bytes, "bytes for open requests", claimant);
  }

  #checkShare(shares: Shares, amount: number, unit: string, claimant: Claimant): void {
    const obstacle = shares.obstacle(amount, claimant);
    if (!obstacle) return;
    this.rejections.full!++;
    throw shares.refusal(this.serverName, unit, obstacle);
  }

  /** Refuses new requests and waits for the rest. Those left at the deadline end as UNAVAILABLE, to go on elsewhere. */
  async drain(timeoutMs: number): Promise<void> {
    this.#draining = true;
    await this.#changes.until(() => this.size === 0, { timeoutMs: Math.min(timeoutMs, MAX_TIMEOUT_MS) });
    const reason = new StatorError(Code.Unavailable, `${this.serverName} stopped before the answer ended`);
    for (const request of this.#requests) request.end(reason);
  }
}
