import { onAbort } from "./abort.js";

/** Tells whoever is listening or waiting that something has changed. */
export class Notifier {
  readonly #listeners = new Set<() => void>();

  /** Returns the way to stop listening. */
  listen(listener: () => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  notify(): void {
    if (this.#listeners.size > 0) for (const listener of [...this.#listeners]) listener();
  }

  /** Resolves to true once `condition` holds, or to false on a timeout or an abort. */
  until(condition: () => boolean, options: { signal?: AbortSignal; timeoutMs?: number } = {}): Promise<boolean> {
    const { signal, timeoutMs } = options;
    if (condition()) return Promise.resolve(true);
    if (signal?.aborted) return Promise.resolve(false);
    return new Promise((resolve) => {
      const settle = (met: boolean): void => {
        clearTimeout(timer);
        stopListening();
        ignoreAbort();
        resolve(met);
      };
      const timer = timeoutMs === undefined ? undefined : setTimeout(settle, timeoutMs, false);
      const stopListening = this.listen(() => condition() && settle(true));
      const ignoreAbort = onAbort(signal, () => settle(false));
    });
  }
}
