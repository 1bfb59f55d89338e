interface Link<Item> {
  item: Item | undefined;
  before: Link<Item>;
  after: Link<Item>;
}

/**
 * Things that come and go quickly, such as open requests, oldest first. A Set would leave them in the tables that it
 * outgrows, and V8 would then move every request, with its prompt, to the old generation.
 */
export class Roster<Item> {
  size = 0;
  readonly #ends = emptyRing<Item>();

  /** A copy, so that items may leave while it is read. */
  get items(): Item[] {
    const items: Item[] = [];
    for (let link = this.#ends.after; link !== this.#ends; link = link.after) items.push(link.item!);
    return items;
  }

  /** Returns the way to remove it, which says whether it was still there. */
  add(item: Item): () => boolean {
    const link: Link<Item> = { item, before: this.#ends.before, after: this.#ends };
    link.before.after = link.after.before = link;
    this.size++;
    return () => {
      if (link.after === link) return false;
      link.before.after = link.after;
      link.after.before = link.before;
      link.before = link.after = link;
      link.item = undefined;
      this.size--;
      return true;
    };
  }
}

function emptyRing<Item>(): Link<Item> {
  const link = { item: undefined } as Link<Item>;
  link.before = link.after = link;
  return link;
}
