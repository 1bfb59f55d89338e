import { closeSync, constants, openSync, readSync, writeSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

/** For the time between two steps. */
const GAP_MS = 50;
/** A claim further ahead is from before the clock was set back. */
const LONGEST_CLAIM_MS = 10_000;
const { O_CREAT, O_RDWR, O_NOFOLLOW } = constants;

/**
 * Tells whether another worker on this host is computing. Each writes in one small file until when it will be. It is a
 * hint and no lock, so a worker that dies or freezes holds up no other.
 */
export class Neighbours {
  readonly #file: number;
  /** The last writer's id, and the end of its claim. */
  readonly #claim = new Float64Array(2);
  readonly #id = Math.random();
  #busyUntil = 0;

  constructor(path: string = join(tmpdir(), `stator-${process.getuid?.() ?? "user"}.cores`)) {
    this.#file = openSync(path, O_CREAT | O_RDWR | O_NOFOLLOW, 0o600);
  }

  /** Says that this worker will compute for about `ms`, and gives whether it is the only one. */
  claim(ms: number, now: number = Date.now()): boolean {
    const claim = this.#claim;
    try {
      readSync(this.#file, claim.fill(0), 0, claim.byteLength, 0);
      if (claim[0] !== this.#id && claim[1]! > this.#busyUntil) this.#busyUntil = claim[1]!;
      claim.set([this.#id, now + Math.min(ms + GAP_MS, LONGEST_CLAIM_MS / 2)]);
      writeSync(this.#file, claim, 0, claim.byteLength, 0);
    } catch {
      // As on a full disk. The others cannot see this worker then, so it keeps to its share.
      return false;
    }
    if (this.#busyUntil > now + LONGEST_CLAIM_MS) this.#busyUntil = 0;
    return now >= this.#busyUntil;
  }

  close(): void {
    closeSync(this.#file);
  }
}
