/** Runs jobs one at a time, in order of arrival. Its users bound how many wait. */
export class Turns {
  #last: Promise<unknown> = Promise.resolve();

  /** A job whose signal has aborted by its turn is not run. */
  take<Result>(signal: AbortSignal, job: () => Promise<Result>): Promise<Result> {
    const result = this.#last.then(() => {
      signal.throwIfAborted();
      return job();
    });
    this.#last = result.then(forget, forget);
    return result;
  }
}

function forget(): void {}
