/** The most room that a new layout leaves for growth, as a multiple of the longest sequence. */
const MAX_HEADROOM = 2;

/** How long a sequence will be after the coming step. */
export interface NextLength {
  sequence: number;
  length: number;
}

/** The memory that a layout describes. Lengths count the tokens worth keeping. */
export interface RowStorage {
  /** Exchanges two rows. A free row has length 0. */
  swap(first: { row: number; length: number }, second: { row: number; length: number }, capacity: number): void;
  /** Changes the capacity of every row. Row `i` holds `lengths[i]` tokens, and later rows are free. */
  resize(lengths: readonly number[], from: number, to: number): void;
}

interface Tenant {
  row: number;
  length: number;
}

/**
 * Decides which row of the arena each sequence lives in. The arena is a fixed number of tokens, cut into rows of equal
 * capacity: many short ones or a few long ones, as the load lengths. Touches no tensor.
 */
export class ArenaLayout {
  readonly #tokens: number;
  readonly #storage: RowStorage;
  readonly #tenants = new Map<number, Tenant>();
  /** By row. */
  readonly #occupants = new Map<number, Tenant>();
  #capacity = 1;

  constructor(tokens: number, storage: RowStorage) {
    this.#tokens = tokens;
    this.#storage = storage;
  }

  /** Tokens in a row. */
  get capacity(): number {
    return this.#capacity;
  }

  fits(sequences: number, longest: number): boolean {
    return sequences * longest <= this.#tokens;
  }

  /** Undefined for a sequence that has no row. */
  lengthOf(sequence: number): number | undefined {
    return this.#tenants.get(sequence)?.length;
  }

  rowOf(sequence: number): number {
    const tenant = this.#tenants.get(sequence);
    if (!tenant) throw new RangeError(`sequence ${sequence} has no row`);
    return tenant.row;
  }

  /** Gives every sequence a row that is long enough, and puts the sequences of `batch`, in any order, side by side. */
  arrange(lengths: readonly NextLength[], batch: readonly number[]): void {
    const newcomers = lengths.filter(({ sequence }) => !this.#tenants.has(sequence));
    const count = this.#tenants.size + newcomers.length;
    const longest = [...lengths, ...this.#tenants.values()].reduce((most, { length }) => Math.max(most, length), 1);
    if (!this.fits(count, longest)) {
      throw new RangeError(`${count} sequences of up to ${longest} tokens do not fit an arena of ${this.#tokens}`);
    }
    if (longest > this.#capacity || count > this.#rowCount) this.#resize(count, longest);

    for (const { sequence } of newcomers) {
      const tenant = { row: this.#firstFreeRow(), length: 0 };
      this.#tenants.set(sequence, tenant);
      this.#occupants.set(tenant.row, tenant);
    }
    this.#gather(new Set(batch.map((sequence) => this.#tenants.get(sequence)!)));
    // Lengths grow last, so that the moves above copy only the tokens that have been written.
    for (const { sequence, length } of lengths) this.#tenants.get(sequence)!.length = length;
  }

  release(sequence: number): void {
    const tenant = this.#tenants.get(sequence);
    if (!tenant) return;
    this.#tenants.delete(sequence);
    this.#occupants.delete(tenant.row);
  }

  get #rowCount(): number {
    return Math.floor(this.#tokens / this.#capacity);
  }

  #resize(count: number, longest: number): void {
    const { size } = this.#tenants;
    for (const tenant of this.#tenants.values()) {
      if (tenant.row >= size) this.#move(tenant, this.#firstFreeRow());
    }
    // Spare room is shared evenly between longer rows and more rows, so growth in either rarely resizes again.
    const headroom = Math.min(MAX_HEADROOM, Math.sqrt(this.#tokens / (count * longest)));
    const capacity = Math.floor(longest * headroom);
    const lengths = Array.from({ length: size }, (_, row) => this.#occupants.get(row)!.length);
    this.#storage.resize(lengths, this.#capacity, capacity);
    this.#capacity = capacity;
  }

  /** Moves `batch` into adjacent rows, choosing those where most of it lies already. */
  #gather(batch: ReadonlySet<Tenant>): void {
    const rows = [...batch].map(({ row }) => row).sort((a, b) => a - b);
    let start = 0;
    let mostInside = 0;
    for (let first = 0, last = 0; last < rows.length; last++) {
      while (rows[last]! - rows[first]! >= batch.size) first++;
      if (last - first + 1 > mostInside) {
        mostInside = last - first + 1;
        start = Math.max(0, rows[last]! - batch.size + 1);
      }
    }
    const outsiders = [...batch].filter(({ row }) => row < start || row >= start + batch.size);
    for (let row = start; outsiders.length > 0; row++) {
      const occupant = this.#occupants.get(row);
      if (!occupant || !batch.has(occupant)) this.#move(outsiders.pop()!, row);
    }
  }

  /** Any sequence that is in `row` moves to the row that this one leaves. */
  #move(tenant: Tenant, row: number): void {
    const displaced = this.#occupants.get(row);
    this.#storage.swap(tenant, displaced ?? { row, length: 0 }, this.#capacity);
    this.#occupants.delete(tenant.row);
    if (displaced) {
      displaced.row = tenant.row;
      this.#occupants.set(displaced.row, displaced);
    }
    tenant.row = row;
    this.#occupants.set(row, tenant);
  }

  #firstFreeRow(): number {
    let row = 0;
    while (this.#occupants.has(row)) row++;
    return row;
  }
}
