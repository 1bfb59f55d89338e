import { onAbort } from "./abort.js";

/** Runs a limited number of jobs at once, in order of arrival. Its users bound how many wait. */
export class Semaphore {
  readonly #queue = new Set<() => void>();

  constructor(private free: number) {}

  get waiting(): number {
    return this.#queue.size;
  }

  /** A job is skipped if its signal aborts while it waits. */
  async run<Result>(signal: AbortSignal, job: () => Promise<Result>): Promise<Result> {
    signal.throwIfAborted();
    if (this.free > 0) this.free--;
    else await this.#wait(signal);
    try {
      return await job();
    } finally {
      const [next] = this.#queue;
      if (next && this.#queue.delete(next)) next();
      else this.free++;
    }
  }

  #wait(signal: AbortSignal): Promise<void> {
    let ignoreAbort: (() => void) | undefined;
    return new Promise<void>((resolve, reject) => {
      this.#queue.add(resolve);
      ignoreAbort = onAbort(signal, () => this.#queue.delete(resolve) && reject(signal.reason));
    }).finally(ignoreAbort);
  }
}

export class Mutex extends Semaphore {
  constructor() {
    super(1);
  }
}
