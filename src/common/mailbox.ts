const DONE: IteratorReturnResult<undefined> = { done: true, value: undefined };

/** A queue with one reader, who iterates it. Its owner bounds it, by `length`. */
export class Mailbox<T> implements AsyncIterableIterator<T> {
  #items: T[] = [];
  #reader: { resolve(result: IteratorResult<T>): void; reject(error: unknown): void } | undefined;
  #closed = false;
  #error: Error | undefined;

  /** `onAbandon` runs if the reader stops before the mailbox is closed. */
  constructor(private readonly onAbandon?: () => void) {}

  get length(): number {
    return this.#items.length;
  }

  /** Whether the reader has had everything, and waits for more. */
  get isAwaited(): boolean {
    return this.#reader !== undefined;
  }

  /** The newest unread item, which the owner may still add to. */
  get last(): T | undefined {
    return this.#items.at(-1);
  }

  push(item: T): void {
    if (this.#closed) return;
    const reader = this.#reader;
    this.#reader = undefined;
    if (reader) reader.resolve({ done: false, value: item });
    else this.#items.push(item);
  }

  /** The reader gets what is queued, and then the error or the end. */
  close(error?: Error): void {
    if (this.#closed) return;
    this.#closed = true;
    this.#error = error;
    if (error) this.#reader?.reject(error);
    else this.#reader?.resolve(DONE);
    this.#reader = undefined;
  }

  next(): Promise<IteratorResult<T>> {
    if (this.#items.length > 0) return Promise.resolve({ done: false, value: this.#items.shift()! });
    if (this.#closed) return this.#error ? Promise.reject(this.#error) : Promise.resolve(DONE);
    return new Promise((resolve, reject) => {
      this.#reader = { resolve, reject };
    });
  }

  return(): Promise<IteratorResult<T>> {
    this.#items = [];
    if (!this.#closed) {
      this.close();
      this.onAbandon?.();
    }
    return Promise.resolve(DONE);
  }

  [Symbol.asyncIterator](): this {
    return this;
  }
}
