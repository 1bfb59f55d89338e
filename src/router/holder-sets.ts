const FIRST_CAPACITY = 16;

/** Many small sets of holders, as bit rows in one array. Word 0 of a row is its size, or the next free row. */
export class HolderSets {
  /** Row `set` starts at `set * stride`. */
  rows: Int32Array;
  readonly stride: number;
  count = 0;
  #used = 0;
  #firstFree = -1;

  /** Holders are numbered from 0 up to but not including `32 * words`. */
  constructor(
    readonly words: number,
    capacity = 0,
  ) {
    this.stride = words + 1;
    this.rows = new Int32Array(Math.max(capacity, FIRST_CAPACITY) * this.stride);
  }

  /** Whether a fresh copy would take far less memory. */
  get sparse(): boolean {
    return this.rows.length > 4 * Math.max(this.count, FIRST_CAPACITY) * this.stride;
  }

  /** A new, empty set. */
  create(): number {
    this.count++;
    if (this.#firstFree >= 0) {
      const set = this.#firstFree;
      this.#firstFree = this.rows[set * this.stride]!;
      this.rows.fill(0, set * this.stride, (set + 1) * this.stride);
      return set;
    }
    if (this.#used * this.stride === this.rows.length) {
      const grown = new Int32Array(Math.ceil(this.#used * 1.5) * this.stride);
      grown.set(this.rows);
      this.rows = grown;
    }
    return this.#used++;
  }

  /** A new set with the members of one in `other`, whose rows are no wider. */
  copy(other: HolderSets, set: number): number {
    const copy = this.create();
    this.rows.set(other.rows.subarray(set * other.stride, (set + 1) * other.stride), copy * this.stride);
    return copy;
  }

  has(set: number, holder: number): boolean {
    return (this.rows[set * this.stride + 1 + (holder >> 5)]! & (1 << holder)) !== 0;
  }

  /** Adds a holder that is absent, or removes one that is present. Returns the set's new size. */
  toggle(set: number, holder: number): number {
    this.rows[set * this.stride + 1 + (holder >> 5)]! ^= 1 << holder;
    this.rows[set * this.stride]! += this.has(set, holder) ? 1 : -1;
    return this.rows[set * this.stride]!;
  }

  /** Frees a set of one, and returns its member. */
  dissolve(set: number): number {
    const start = set * this.stride;
    let word = 0;
    while (this.rows[start + 1 + word] === 0) word++;
    const holder = 32 * word + 31 - Math.clz32(this.rows[start + 1 + word]!);
    this.rows[start] = this.#firstFree;
    this.#firstFree = set;
    this.count--;
    return holder;
  }
}
