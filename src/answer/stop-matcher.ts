const LONE_SURROGATE = /\p{Surrogate}/u;

/**
 * Cuts streamed text at the first stop string, holding back whatever might turn out to be the start of one.
 *
 * The stop that is completed first wins, and of those completed by the same character, the longest. That is what
 * generating one character at a time would give, so the result does not depend on how the text is chunked.
 */
export class StopMatcher {
  readonly #searches: StopSearch[];
  #held = "";
  #matched: string | undefined;

  /** Ignores a stop that is empty or holds half a surrogate pair: neither is a run of characters in any text. */
  constructor(stops: readonly string[]) {
    this.#searches = stops
      .filter((stop) => stop !== "" && !LONE_SURROGATE.test(stop))
      .sort((a, b) => b.length - a.length)
      .map((stop) => new StopSearch(stop));
  }

  /** The stop string that ended the text, once one has. */
  get matched(): string | undefined {
    return this.#matched;
  }

  /** Returns the text that is now safe to stream. After a match there is no more. */
  push(text: string): string {
    if (this.#matched !== undefined || text === "") return "";
    for (let index = 0; index < text.length; index++) {
      for (const search of this.#searches) {
        if (!search.advance(text.charCodeAt(index))) continue;
        this.#matched = search.stop;
        return this.#release(text, index + 1 - search.stop.length, "");
      }
    }
    const undecided = this.#undecidedEnd(text);
    return this.#release(text, text.length - undecided.length, undecided);
  }

  /** Ends the text, and returns the near miss that was being held back. */
  flush(): string {
    for (const search of this.#searches) search.progress = 0;
    return this.#release("", 0, "");
  }

  /** The longest end of the text so far that begins a stop string, or else a surrogate that awaits its pair. */
  #undecidedEnd(text: string): string {
    let longest = isHighSurrogate(text.charCodeAt(text.length - 1)) ? text.slice(-1) : "";
    for (const { stop, progress } of this.#searches) {
      if (progress > longest.length) longest = stop.slice(0, progress);
    }
    return longest;
  }

  /**
   * Returns everything before index `end` of `text`; a negative one reaches back into the held text. Joining the two
   * first would copy a long near miss on every push.
   */
  #release(text: string, end: number, nextHeld: string): string {
    const released = end < 0 ? this.#held.slice(0, end) : this.#held + text.slice(0, end);
    this.#held = nextHeld;
    return released;
  }
}

/** A Knuth-Morris-Pratt search for one stop string, which never looks at a character of the text twice. */
class StopSearch {
  readonly stop: string;
  /** How much of the stop the text so far ends with. */
  progress = 0;
  /** By progress: the next shorter progress that also holds. */
  readonly #fallback: Uint32Array;

  constructor(stop: string) {
    this.stop = stop;
    this.#fallback = new Uint32Array(stop.length);
    for (let length = 2; length < stop.length; length++) {
      this.#fallback[length] = this.#extend(this.#fallback[length - 1]!, stop.charCodeAt(length - 1));
    }
  }

  /** Takes the text's next UTF-16 unit, and says whether it completes the stop. */
  advance(unit: number): boolean {
    this.progress = this.#extend(this.progress, unit);
    return this.progress === this.stop.length;
  }

  #extend(progress: number, unit: number): number {
    let length = progress;
    while (length > 0 && this.stop.charCodeAt(length) !== unit) length = this.#fallback[length]!;
    return this.stop.charCodeAt(length) === unit ? length + 1 : 0;
  }
}

function isHighSurrogate(unit: number): boolean {
  return unit >= 0xd800 && unit <= 0xdbff;
}
