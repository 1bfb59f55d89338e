import { Notifier } from "../common/notifier.js";
import { Code, StatorError } from "../common/stator-error.js";

/** Longer delays overflow Node's timers. */
export const MAX_TIMEOUT_MS = 2 ** 31 - 1;

/** A request that a server has accepted. Its signal's reason is always a StatorError. */
export interface ActiveRequest {
  readonly signal: AbortSignal;
  /** Stops counting it. With a reason it is also aborted. Later calls do nothing. */
  end(reason?: StatorError): void;
}

/** Counts a server's requests, whatever protocol they came by, in order to bound and to drain them. */
export class ActiveRequests {
  /** How many requests were turned away before they began, by why. Whoever guards the server may add reasons. */
  readonly rejections: Record<string, number> = { full: 0, draining: 0 };
  readonly #requests = new Set<ActiveRequest>();
  readonly #changes = new Notifier();
  #draining = false;

  constructor(
    private readonly serverName: string,
    private readonly limit: number,
  ) {}

  get size(): number {
    return this.#requests.size;
  }

  get draining(): boolean {
    return this.#draining;
  }

  /** Throws if the server is draining or full. A `timeoutMs` of 0 is no limit. */
  begin(timeoutMs = 0): ActiveRequest {
    if (this.#draining) {
      this.rejections.draining!++;
      throw new StatorError(Code.Unavailable, `${this.serverName} is draining`);
    }
    if (this.size >= this.limit) {
      this.rejections.full!++;
      throw new StatorError(Code.ResourceExhausted, `${this.serverName} is at its limit of ${this.limit} requests`);
    }
    const controller = new AbortController();
    const request: ActiveRequest = {
      signal: controller.signal,
      end: (reason) => {
        if (!this.#requests.delete(request)) return;
        clearTimeout(timer);
        if (reason) controller.abort(reason);
        this.#changes.notify();
      },
    };
    const expire = (): void =>
      request.end(new StatorError(Code.DeadlineExceeded, `the request passed its timeout of ${timeoutMs} ms`));
    const timer = timeoutMs > 0 ? setTimeout(expire, Math.min(timeoutMs, MAX_TIMEOUT_MS)) : undefined;
    this.#requests.add(request);
    return request;
  }

  /** Refuses new requests and waits for the rest. Those left at the deadline end as UNAVAILABLE, to go on elsewhere. */
  async drain(timeoutMs: number): Promise<void> {
    this.#draining = true;
    await this.#changes.until(() => this.size === 0, { timeoutMs: Math.min(timeoutMs, MAX_TIMEOUT_MS) });
    const reason = new StatorError(Code.Unavailable, `${this.serverName} stopped before the answer ended`);
    for (const request of this.#requests) request.end(reason);
  }
}
