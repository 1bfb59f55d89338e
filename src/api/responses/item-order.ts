import { holdsJsonObject } from "../../common/json.js";

/** A piece of an answer. For a call, `kind` is its index and `text` is more of its arguments. */
export interface Piece {
  kind: "reasoning" | "text" | number;
  text: string;
  call?: { id?: string | undefined; name?: string | undefined } | undefined;
}

/**
 * Keeps each call's pieces together, since an item that is done cannot grow. A worker that takes text may begin a second
 * call, or write text, before the first call is whole. All that is then held until the answer ends.
 */
export class ItemOrder {
  /** The call that was written last, with its arguments so far. */
  #open: Piece | undefined;
  readonly #closed = new Set<Piece["kind"]>();
  /** A call's key is its index. Any other piece is its own key. */
  readonly #held = new Map<number | Piece, Piece>();

  constructor(private readonly write: (piece: Piece) => void) {}

  push(piece: Piece): void {
    const { kind, text } = piece;
    const open = this.#open;
    if (open?.kind === kind) {
      open.text += text;
      this.write(piece);
    } else if (this.#closed.has(kind)) {
      // Its arguments were whole, so this is no part of them.
      if (text.trim() !== "") this.push({ kind: "text", text });
    } else if (this.#held.size > 0 || (open && !holdsJsonObject(open.text))) this.#hold(piece);
    else {
      if (open) this.#closed.add(open.kind);
      this.#open = typeof kind === "number" ? { kind, text } : undefined;
      this.write(piece);
    }
  }

  flush(): void {
    for (const piece of this.#held.values()) this.write(piece);
    this.#held.clear();
  }

  #hold(piece: Piece): void {
    const key = typeof piece.kind === "number" ? piece.kind : piece;
    const earlier = this.#held.get(key);
    if (earlier) earlier.text += piece.text;
    else this.#held.set(key, piece);
  }
}
