import { randomInt } from "node:crypto";
import { HolderSets } from "./holder-sets.js";

/** An entry is the two halves of a hash, then its holders: 0 if it is empty, holder + 1 for one, ~set for several. */
const ENTRY = 3;
const HOLDERS = 2;
const MIN_CAPACITY = 64;
const MAX_LOAD = 0.7;
const MIN_LOAD = 0.15;
const READ_AHEAD = 32;
const homes = new Int32Array(READ_AHEAD);
/** Keeps the compiler from dropping reads whose values are not needed. */
const sink = new Int32Array(1);

/**
 * Which holders, numbered from 0, have which blocks. A sequence hash already names its whole prefix, so this is a flat
 * table and not a tree: open addressing in a typed array, with no object, string or BigInt for a block.
 */
export class PrefixIndex {
  /** Distinct blocks. */
  size = 0;
  #table = new Int32Array(MIN_CAPACITY * ENTRY);
  #mask = MIN_CAPACITY - 1;
  #sets = new HolderSets(1);
  #matching = new Int32Array(1);
  /** Hashes come from outside, so they cannot be trusted to spread. */
  readonly #seed = randomInt(2 ** 31);

  get bytes(): number {
    return this.#table.byteLength + this.#sets.rows.byteLength;
  }

  add(holder: number, hashes: BigUint64Array): void {
    if (holder >> 5 >= this.#sets.words) this.#rebuild(this.#mask + 1, 1 + (holder >> 5));
    const halves = halvesOf(hashes);
    for (let half = 0; half < halves.length; half += 2) {
      if (half % (2 * READ_AHEAD) === 0) this.#readAhead(halves, half / 2);
      if (this.size > MAX_LOAD * this.#mask) this.#rebuild(2 * (this.#mask + 1), this.#sets.words);
      const table = this.#table;
      const at = this.#find(halves[half]!, halves[half + 1]!);
      const holders = table[at + HOLDERS]!;
      if (holders === 0) {
        table[at] = halves[half]!;
        table[at + 1] = halves[half + 1]!;
        table[at + HOLDERS] = holder + 1;
        this.size++;
      } else if (!this.#includes(holders, holder)) {
        const set = holders < 0 ? ~holders : this.#sets.create();
        if (holders > 0) this.#sets.toggle(set, holders - 1);
        this.#sets.toggle(set, holder);
        table[at + HOLDERS] = ~set;
      }
    }
  }

  remove(holder: number, hashes: BigUint64Array): void {
    const halves = halvesOf(hashes);
    for (let half = 0; half < halves.length; half += 2) {
      if (half % (2 * READ_AHEAD) === 0) this.#readAhead(halves, half / 2);
      this.#removeAt(this.#find(halves[half]!, halves[half + 1]!), holder);
    }
    this.#shrink();
  }

  /** Removes all the blocks of these holders, in one pass over the table. */
  clear(holders: readonly number[]): void {
    const mask = new Int32Array(this.#sets.words);
    for (const holder of holders) if (holder >> 5 < mask.length) mask[holder >> 5]! |= 1 << holder;
    for (let at = 0; at < this.#table.length; at += ENTRY) {
      // Deleting an entry may move another into its place.
      for (let holder = this.#holderIn(mask, at); holder >= 0; holder = this.#holderIn(mask, at))
        this.#removeAt(at, holder);
    }
    this.#shrink();
  }

  /**
   * Sets `lengths[holder]`, for each holder of the first block, to how many blocks it has before its first gap.
   * Returns the longest.
   */
  match(hashes: BigUint64Array, lengths: Int32Array): number {
    const halves = halvesOf(hashes);
    const matching = this.#matching.fill(0);
    const { rows, stride, words } = this.#sets;
    for (let block = 0; ; block++) {
      const holders = this.#holdersOf(halves, block);
      if (holders >= 0) {
        const goesOn = holders > 0 && (block === 0 || (matching[(holders - 1) >> 5]! & (1 << (holders - 1))) !== 0);
        for (let word = 0; word < words; word++) setLengths(lengths, word, matching[word]!, block);
        if (!goesOn) return block;
        lengths[holders - 1] = this.#runEnd(halves, block + 1, holders - 1);
        return lengths[holders - 1]!;
      }
      let anyLeft = 0;
      for (let word = 0, at = ~holders * stride + 1; word < words; word++, at++) {
        const kept = block === 0 ? rows[at]! : matching[word]! & rows[at]!;
        const dropped = matching[word]! & ~kept;
        if (dropped !== 0) setLengths(lengths, word, dropped, block);
        matching[word] = kept;
        anyLeft |= kept;
      }
      if (anyLeft === 0) return block;
    }
  }

  /** Lengthens each of `lengths` by the blocks that its holder has here from where it ends. Returns the longest so made. */
  extend(hashes: BigUint64Array, lengths: Int32Array): number {
    const halves = halvesOf(hashes);
    const { rows, stride, words } = this.#sets;
    let longest = 0;
    for (let block = 0; block < hashes.length && this.size > 0; block++) {
      const holders = this.#holdersOf(halves, block);
      if (holders > 0 && lengths[holders - 1] === block) longest = ++lengths[holders - 1]!;
      for (let word = 0; holders < 0 && word < words; word++) {
        for (let bits = rows[~holders * stride + 1 + word]!; bits !== 0; bits &= bits - 1) {
          const holder = lowestHolder(word, bits);
          if (lengths[holder] === block) longest = ++lengths[holder]!;
        }
      }
    }
    return longest;
  }

  /** Every block of a holder, in no order. For tests. */
  blocksOf(holder: number): bigint[] {
    const halves: number[] = [];
    for (let at = 0; at < this.#table.length; at += ENTRY) {
      if (this.#includes(this.#table[at + HOLDERS]!, holder)) halves.push(this.#table[at]!, this.#table[at + 1]!);
    }
    return [...new BigUint64Array(Int32Array.from(halves).buffer)];
  }

  #home(low: number, high: number): number {
    const mixed = Math.imul(Math.imul(low ^ this.#seed, 0x9e3779b1) ^ high, 0x85ebca6b);
    return (mixed ^ (mixed >>> 15)) & this.#mask;
  }

  /** Where the hash's entry is, or the empty one where it would go. */
  #find(low: number, high: number): number {
    const table = this.#table;
    for (let slot = this.#home(low, high); ; slot = (slot + 1) & this.#mask) {
      const at = slot * ENTRY;
      if (table[at + HOLDERS] === 0 || (table[at] === low && table[at + 1] === high)) return at;
    }
  }

  /** 0 past the last block. */
  #holdersOf(halves: Int32Array, block: number): number {
    if (2 * block >= halves.length) return 0;
    return this.#table[this.#find(halves[2 * block]!, halves[2 * block + 1]!) + HOLDERS]!;
  }

  #includes(holders: number, holder: number): boolean {
    return holders < 0 ? holder >> 5 < this.#sets.words && this.#sets.has(~holders, holder) : holders === holder + 1;
  }

  /** One of the entry's holders whose bit is in `mask`, or -1. */
  #holderIn(mask: Int32Array, at: number): number {
    const holders = this.#table[at + HOLDERS]!;
    if (holders >= 0) return holders > 0 && mask[(holders - 1) >> 5]! & (1 << (holders - 1)) ? holders - 1 : -1;
    const { rows, stride, words } = this.#sets;
    for (let word = 0; word < words; word++) {
      const bits = rows[~holders * stride + 1 + word]! & mask[word]!;
      if (bits !== 0) return lowestHolder(word, bits);
    }
    return -1;
  }

  #runEnd(halves: Int32Array, from: number, holder: number): number {
    for (let block = from; ; block++) {
      if ((block - from) % READ_AHEAD === 0) this.#readAhead(halves, block);
      if (!this.#includes(this.#holdersOf(halves, block), holder)) return block;
    }
  }

  /** Nearly every entry is a cache miss. In a loop with no branch on them, the processor waits for many at once. */
  #readAhead(halves: Int32Array, block: number): void {
    const count = Math.min(READ_AHEAD, halves.length / 2 - block);
    for (let index = 0, half = 2 * block; index < count; index++, half += 2)
      homes[index] = ENTRY * this.#home(halves[half]!, halves[half + 1]!);
    const table = this.#table;
    const last = table.length - 1;
    let bits = 0;
    // A search may run on into the next cache line.
    for (let index = 0; index < count; index++)
      bits |= table[homes[index]!]! | table[Math.min(homes[index]! + 3 * ENTRY - 1, last)]!;
    sink[0] = bits;
  }

  /** Whether the holder was there. */
  #removeAt(at: number, holder: number): boolean {
    const holders = this.#table[at + HOLDERS]!;
    if (!this.#includes(holders, holder)) return false;
    if (holders > 0) this.#delete(at / ENTRY);
    else if (this.#sets.toggle(~holders, holder) === 1) this.#table[at + HOLDERS] = this.#sets.dissolve(~holders) + 1;
    return true;
  }

  /** Closes the gap by moving later entries back, so that churn leaves no tombstones. */
  #delete(slot: number): void {
    const table = this.#table;
    const mask = this.#mask;
    let gap = slot;
    for (let next = (gap + 1) & mask; table[next * ENTRY + HOLDERS] !== 0; next = (next + 1) & mask) {
      const home = this.#home(table[next * ENTRY]!, table[next * ENTRY + 1]!);
      if (((next - home) & mask) < ((next - gap) & mask)) continue;
      for (let field = 0; field < ENTRY; field++) table[gap * ENTRY + field] = table[next * ENTRY + field]!;
      gap = next;
    }
    table[gap * ENTRY + HOLDERS] = 0;
    this.size--;
  }

  #shrink(): void {
    let capacity = this.#mask + 1;
    while (capacity > MIN_CAPACITY && this.size < MIN_LOAD * capacity) capacity /= 2;
    if (capacity <= this.#mask || this.#sets.sparse) this.#rebuild(capacity, this.#sets.words);
  }

  #rebuild(capacity: number, words: number): void {
    const [table, sets] = [this.#table, this.#sets];
    this.#table = new Int32Array(capacity * ENTRY);
    this.#mask = capacity - 1;
    this.#sets = new HolderSets(words, sets.count);
    this.#matching = new Int32Array(words);
    for (let from = 0; from < table.length; from += ENTRY) {
      const holders = table[from + HOLDERS]!;
      if (holders === 0) continue;
      const at = this.#find(table[from]!, table[from + 1]!);
      this.#table[at] = table[from]!;
      this.#table[at + 1] = table[from + 1]!;
      this.#table[at + HOLDERS] = holders > 0 ? holders : ~this.#sets.copy(sets, ~holders);
    }
  }
}

function halvesOf(hashes: BigUint64Array): Int32Array {
  return new Int32Array(hashes.buffer, hashes.byteOffset, 2 * hashes.length);
}

function lowestHolder(word: number, bits: number): number {
  return 32 * word + 31 - Math.clz32(bits & -bits);
}

function setLengths(lengths: Int32Array, word: number, holders: number, length: number): void {
  for (let bits = holders; bits !== 0; bits &= bits - 1) lengths[lowestHolder(word, bits)] = length;
}
