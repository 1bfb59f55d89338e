import { awakeNow, setAwakeTimeout } from "../common/awake-timer.js";
import { Mutex, Semaphore } from "../common/mutex.js";
import { pace } from "../common/pace.js";
import { Code, StatorError } from "../common/stator-error.js";
import { UploadTimedOut } from "./errors.js";

export const UPLOAD_BUDGET_BYTES = 128 * 1024 * 1024;
export const MAX_SILENCE_MS = 30_000;
export const MAX_UPLOAD_MS = 300_000;
/** What a request takes before any of its body has come. */
const BASE_BYTES = 12 * 1024;
const SMALL_BYTES = 256 * 1024;
const CHECK_EVERY_MS = 1000;

const SILENT = new UploadTimedOut(`the body must not pause for over ${MAX_SILENCE_MS} ms, got a longer pause`);
const TOO_SLOW = new UploadTimedOut(`the body must arrive within ${MAX_UPLOAD_MS} ms, got only part of it`);

/**
 * Bounds the bodies and messages that have begun to arrive and are not yet parsed. It counts bytes that have come, not
 * those that were announced, and it makes room by refusing the slowest upload. None waits for another, so none can
 * block another, and the quickest always finish.
 */
export class UploadBudget {
  readonly #uploads = new Set<Upload>();
  readonly #noRoom: StatorError;
  #used = 0;
  #isWatching = false;

  constructor(private readonly capacity: number) {
    const message = `the bodies being received must have at most ${capacity} bytes together, and this was the slowest`;
    this.#noRoom = new StatorError(Code.ResourceExhausted, message);
  }

  get used(): number {
    return this.#used;
  }

  /** The caller must `end` it. */
  begin(): Upload {
    const upload = new Upload(this);
    this.#uploads.add(upload);
    upload.grow(BASE_BYTES);
    if (!this.#isWatching) this.#watch();
    return upload;
  }

  charge(bytes: number): void {
    this.#used += bytes;
    while (this.#used > this.capacity) this.#slowest().end(this.#noRoom);
  }

  release(upload: Upload): void {
    if (this.#uploads.delete(upload)) this.#used -= upload.bytes;
  }

  /** A small body always looks slow, so small ones are spared unless they hold half of the budget. */
  #slowest(): Upload {
    const now = awakeNow();
    const speedOf = ({ bytes, startedAt }: Upload): number => bytes / (now - startedAt + 1);
    const slower = (one: Upload | undefined, other: Upload): Upload =>
      one && speedOf(one) <= speedOf(other) ? one : other;
    let small: Upload | undefined;
    let large: Upload | undefined;
    let smallBytes = 0;
    for (const upload of this.#uploads) {
      if (upload.bytes > SMALL_BYTES) large = slower(large, upload);
      else {
        small = slower(small, upload);
        smallBytes += upload.bytes;
      }
    }
    return large && smallBytes <= this.capacity / 2 ? large : small!;
  }

  /** One timer does for all, so that an ordinary request sets none. */
  #watch(): void {
    this.#isWatching = this.#uploads.size > 0;
    if (this.#isWatching) setAwakeTimeout(() => this.#endLateUploads(), CHECK_EVERY_MS);
  }

  #endLateUploads(): void {
    for (const upload of this.#uploads) if (upload.lateness) upload.end(upload.lateness);
    this.#watch();
  }
}

/** One body or message, from its first byte until it is parsed. */
export class Upload {
  readonly startedAt = awakeNow();
  bytes = 0;
  /** Set by whoever waits for the client's next bytes. An upload is never late while the wait is this process's own. */
  onRefused: ((reason: StatorError) => void) | undefined;
  #heardAt = this.startedAt;
  #refusal: StatorError | undefined;
  #controller: AbortController | undefined;

  constructor(private readonly budget: UploadBudget) {}

  get lateness(): StatorError | undefined {
    if (!this.onRefused) return undefined;
    const now = awakeNow();
    if (now - this.#heardAt > MAX_SILENCE_MS) return SILENT;
    return now - this.startedAt > MAX_UPLOAD_MS ? TOO_SLOW : undefined;
  }

  /** Counts bytes that have just come. That may refuse this upload or another. */
  grow(bytes: number): void {
    if (this.#refusal) return;
    this.#heardAt = awakeNow();
    this.bytes += bytes;
    this.budget.charge(bytes);
  }

  throwIfRefused(): void {
    if (this.#refusal) throw this.#refusal;
  }

  /** Waits for the turn in which to do `work` on it. See `pace`. */
  async pace(work: number): Promise<void> {
    await pace(work);
    this.throwIfRefused();
  }

  /**
   * Runs `inflate`, which must fail past the size that it is given. What may be large is inflated one at a time, and
   * what turns out small does not wait behind it.
   */
  async inflate(mostBytes: number, inflate: (mostBytes: number) => Promise<Uint8Array>): Promise<Buffer> {
    this.throwIfRefused();
    this.#controller ??= new AbortController();
    const { signal } = this.#controller;
    const { buffer, byteOffset, length } = await smallInflations
      .run(signal, () => inflate(Math.min(mostBytes, SMALL_BYTES)))
      .catch(() => largeInflations.run(signal, () => inflate(mostBytes)));
    this.grow(length);
    this.throwIfRefused();
    return Buffer.from(buffer, byteOffset, length);
  }

  /** Stops counting it. With a reason it is also refused. */
  end(reason?: StatorError): void {
    this.budget.release(this);
    if (!reason || this.#refusal) return;
    this.#refusal = reason;
    this.#controller?.abort(reason);
    this.onRefused?.(reason);
  }
}

const smallInflations = new Semaphore(2);
const largeInflations = new Mutex();

/** For every port of the process. */
export const uploads = new UploadBudget(UPLOAD_BUDGET_BYTES);
