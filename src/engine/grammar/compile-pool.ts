import { onAbort } from "../../common/abort.js";
import { Semaphore } from "../../common/mutex.js";
import { Thread } from "../../common/thread.js";
import type { CompileMethods } from "./compile-thread.js";

/** Two, so that one slow schema does not hold up all the others. */
const MAX_THREADS = 2;
const OPTIONS = { resourceLimits: { maxOldGenerationSizeMb: 256 } };

/** Lends threads that compile grammars, and starts them as they are needed. An abort terminates the job's thread. */
export class CompilePool {
  readonly #semaphore = new Semaphore(MAX_THREADS);
  readonly #idle: Thread<CompileMethods>[] = [];

  run<Result>(signal: AbortSignal, job: (thread: Thread<CompileMethods>) => Promise<Result>): Promise<Result> {
    return this.#semaphore.run(signal, async () => {
      const thread = this.#idle.pop() ?? new Thread<CompileMethods>("engine/grammar/compile-thread.js", OPTIONS);
      // Only a busy thread holds the process open.
      thread.ref();
      const ignoreAbort = onAbort(signal, () => void thread.terminate());
      try {
        return await job(thread);
      } catch (error) {
        throw signal.aborted ? signal.reason : error;
      } finally {
        ignoreAbort();
        thread.unref();
        if (!signal.aborted && !thread.hasEnded) this.#idle.push(thread);
      }
    });
  }

  /** Abort the running jobs first. */
  async close(): Promise<void> {
    await Promise.all(this.#idle.splice(0).map((thread) => thread.terminate()));
  }
}
