import { awakeNow } from "../../common/awake-timer.js";

/** Longer than one step of a large model on a CPU. */
const LIMIT_MS = 300_000;

/** Notices an engine that has hung. Its HTTP server runs apart from its model, and goes on saying that it is healthy. */
export class StallWatch {
  hasStalled = false;
  /** Requests that are waiting for the engine. One that waits for its own slow reader does not count. */
  #owed = 0;
  #quietSince: number | undefined;

  /** Counts one request's waits for its next output. `end` may be called more than once. */
  follow(): { begin(): void; end(): void } {
    let share = 0;
    const setShare = (next: number): void => {
      this.#owed += next - share;
      share = next;
    };
    return { begin: () => setShare(1), end: () => setShare(0) };
  }

  noteProgress(): void {
    this.#quietSince = undefined;
  }

  /** Call it often. Throws once the engine has owed an output for too long. */
  check(name: string): void {
    const now = awakeNow();
    if (this.#owed === 0 || this.#quietSince === undefined) this.#quietSince = now;
    this.hasStalled = now - this.#quietSince > LIMIT_MS;
    if (this.hasStalled) throw new Error(`${name} has made no progress for ${LIMIT_MS / 1000} s`);
  }
}
