import { onAbort } from "../common/abort.js";
import type { Notifier } from "../common/notifier.js";
import type { Peer } from "./peer.js";

export interface Waiter {
  /** Whether a ready server could do its work. */
  canUse(peer: Peer): boolean;
  /** The names of those that have just turned it away. */
  readonly excluded: ReadonlySet<string>;
}

/** Requests that no server will take yet, woken in order of arrival. The limit on open requests bounds it. */
export class WaitQueue {
  readonly #waiting = new Map<Waiter, () => void>();

  /** `changes` fires when the `servers` come, go or change their state. */
  constructor(changes: Notifier, servers: () => Iterable<Peer>) {
    changes.listen(() => {
      const ready = this.#waiting.size > 0 ? [...servers()].filter((peer) => peer.ready) : [];
      for (const [{ canUse, excluded }, wake] of this.#waiting)
        if (ready.some((peer) => !excluded.has(peer.name) && canUse(peer))) wake();
    });
  }

  /** Resolves when it is worth trying again: on a release, a new server, an abort, or after `timeoutMs`. */
  wait(waiter: Waiter, signal: AbortSignal | undefined, timeoutMs: number): Promise<void> {
    return new Promise((resolve) => {
      if (signal?.aborted) return resolve();
      const wake = (): void => {
        this.#waiting.delete(waiter);
        clearTimeout(timer);
        ignoreAbort();
        resolve();
      };
      const timer = setTimeout(wake, timeoutMs);
      const ignoreAbort = onAbort(signal, wake);
      this.#waiting.set(waiter, wake);
    });
  }

  /** A request has left `peer`, so the first waiter that can use it may fit there now. */
  released(peer: Peer): void {
    for (const [{ canUse }, wake] of this.#waiting) {
      if (!peer.ready || !canUse(peer)) continue;
      wake();
      return;
    }
  }

  wakeAll(): void {
    for (const wake of this.#waiting.values()) wake();
  }
}
