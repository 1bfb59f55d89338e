/** A slot is a word's bytes in three integers, and then its token. */
const SLOT = 4;
const KEY_BYTES = 12;
/** Pads a key, since UTF-8 never has it. */
const PADDING = 0xff;
const EMPTY = -1;

const key = new Int32Array(KEY_BYTES / 4);
const keyBytes = new Uint8Array(key.buffer);

/** The short words that are one token each. A look-up is one cache miss, where merging is two for each byte. */
export class WholeWords {
  readonly #slots: Int32Array;
  readonly #mask: number;

  constructor(capacity: number) {
    this.#mask = 2 ** Math.ceil(Math.log2(1.5 * capacity + 1)) - 1;
    this.#slots = new Int32Array(SLOT * (this.#mask + 1)).fill(EMPTY);
  }

  /** Leaves out a word that no key can stand for. */
  add(bytes: Uint8Array, length: number, token: number): void {
    if (length > KEY_BYTES || bytes[length - 1] === PADDING) return;
    const at = this.#slotOf(bytes, length);
    this.#slots.set(key, at);
    this.#slots[at + 3] = token;
  }

  /** The token for the first `length` of `bytes`, which must be UTF-8. */
  find(bytes: Uint8Array, length: number): number | undefined {
    const token = length > KEY_BYTES ? EMPTY : this.#slots[this.#slotOf(bytes, length) + 3]!;
    return token === EMPTY ? undefined : token;
  }

  /** Where the word is, or the empty slot where it would go. Leaves its key in `key`. */
  #slotOf(bytes: Uint8Array, length: number): number {
    key[0] = key[1] = key[2] = -1;
    for (let at = 0; at < length; at++) keyBytes[at] = bytes[at]!;
    const slots = this.#slots;
    const mixed = mix(mix(mix(key[0]) ^ key[1]) ^ key[2]);
    for (let slot = mixed; ; slot++) {
      const at = SLOT * (slot & this.#mask);
      if (slots[at + 3] === EMPTY) return at;
      if (slots[at] === key[0] && slots[at + 1] === key[1] && slots[at + 2] === key[2]) return at;
    }
  }
}

function mix(value: number): number {
  const product = Math.imul(value ^ (value >>> 16), 0x9e3779b1);
  return product ^ (product >>> 15);
}
