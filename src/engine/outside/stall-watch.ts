import { awakeNow } from "../../common/awake-timer.js";

/** Longer than one step of a large model on a CPU. */
const LIMIT_MS = 300_000;

/** Notices an engine that has hung. Its HTTP server runs apart from its model, and goes on saying that it is healthy. */
export class StallWatch {
  hasStalled = false;
  /** Requests that are waiting for the engine. One that waits for its own slow reader does not count. */
  #owed = 0;
  #quietSince: number | undefined;

  /** Passes an answer on. Before its first output, silence counts only if the engine's work for others can be seen. */
  async *follow<Output>(outputs: AsyncIterable<Output>, seesOthers: boolean): AsyncGenerator<Output> {
    let share = 0;
    const setShare = (next: number): void => {
      this.#owed += next - share;
      share = next;
    };
    try {
      setShare(seesOthers ? 1 : 0);
      for await (const output of outputs) {
        setShare(0);
        this.noteProgress();
        yield output;
        setShare(1);
      }
    } finally {
      setShare(0);
    }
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
