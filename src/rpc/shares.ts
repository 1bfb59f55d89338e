import { Code, StatorError } from "../common/stator-error.js";

/** Who asks for a share. Each is compared by identity, and is absent where it is not known. */
export interface Claimant {
  connection?: object | undefined;
  key?: object | undefined;
}

/**
 * How many times what is still free each may hold. Alone, a connection gets 90% and a key 95%, so that a key's other
 * connections are served too.
 */
const TIMES_FREE = { connection: 9, key: 19 };
const KINDS = ["connection", "key"] as const;

/** An amount that clients share. One that is alone may use nearly all of it, and always leaves some for the next. */
export class Shares {
  readonly #held = new WeakMap<object, number>();
  #used = 0;

  constructor(readonly capacity: number) {}

  get used(): number {
    return this.#used;
  }

  /** The most that any client could be given at once. */
  get largestShare(): number {
    return Math.floor(((this.capacity + 1) * TIMES_FREE.connection) / (TIMES_FREE.connection + 1));
  }

  /** What keeps the claimant from taking `amount` more, if anything does. */
  obstacle(amount: number, claimant: Claimant): "full" | keyof Claimant | undefined {
    if (amount === 0) return undefined;
    const left = this.capacity - this.#used - amount;
    if (left < 0) return "full";
    return KINDS.find((kind) => {
      const owner = claimant[kind];
      return owner && (this.#held.get(owner) ?? 0) + amount > TIMES_FREE[kind] * (left + 1);
    });
  }

  refusal(serverName: string, unit: string, obstacle: "full" | keyof Claimant): StatorError {
    const limit = `${serverName} is at its limit of ${this.capacity} ${unit}`;
    const kept = `, but for ${this.capacity - this.#used} that are kept for others than this ${obstacle}`;
    return new StatorError(Code.ResourceExhausted, obstacle === "full" ? limit : limit + kept);
  }

  /** A negative amount gives back. */
  add(amount: number, claimant: Claimant): void {
    this.#used += amount;
    for (const kind of KINDS) {
      const owner = claimant[kind];
      if (owner) this.#held.set(owner, (this.#held.get(owner) ?? 0) + amount);
    }
  }
}
