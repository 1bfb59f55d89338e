/** Runs jobs one at a time, in order of arrival. Its users bound how many wait. */
export class Mutex {
  #last: Promise<unknown> = Promise.resolve();

  /** A job is skipped if its signal aborts while it waits. */
  run<Result>(signal: AbortSignal, job: () => Promise<Result>): Promise<Result> {
    const result = this.#last.then(() => {
      signal.throwIfAborted();
      return job();
    });
    this.#last = result.then(forget, forget);
    return result;
  }
}

function forget(): void {}
