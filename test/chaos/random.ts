import { createHash } from "node:crypto";

/** A repeatable stream of choices. Streams with different names are independent. */
export class Random {
  #draws = 0;

  constructor(private readonly name: string) {}

  /** From `least` to `most`, both included. */
  integer(least: number, most: number): number {
    const bits = createHash("sha256")
      .update(`${this.name} ${this.#draws++}`)
      .digest()
      .readUInt32LE();
    return least + (bits % (most - least + 1));
  }

  pick<T>(items: readonly T[]): T {
    return items[this.integer(0, items.length - 1)];
  }

  shuffled<T>(items: readonly T[]): T[] {
    const left = [...items];
    return items.map(() => left.splice(this.integer(0, left.length - 1), 1)[0]);
  }
}
