/** Adds up the time for which at least one of some tasks is open. */
export class BusyClock {
  #open = 0;
  #since = 0;
  #pastMs = 0;

  get ms(): number {
    return this.#pastMs + (this.#open > 0 ? performance.now() - this.#since : 0);
  }

  begin(): void {
    if (this.#open++ === 0) this.#since = performance.now();
  }

  end(): void {
    if (--this.#open === 0) this.#pastMs += performance.now() - this.#since;
  }
}
