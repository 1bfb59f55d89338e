const ALLOWED_MS = 50;
/** The process may have been paused, so no one token counts for more than this. */
const MOST_CHARGED_MS = 1000;
const MAX_DEBT_MS = 3000;

export const TOO_SLOW = `its schema takes over ${ALLOWED_MS} ms for each token, as one with many similar options can`;

/** Notices a grammar that is slow token after token. Every other request on the engine waits for it. */
export class Pace {
  #debtMs = 0;

  get isTooSlow(): boolean {
    return this.#debtMs > MAX_DEBT_MS;
  }

  /** Takes the time that one token cost. */
  charge(ms: number): void {
    this.#debtMs = Math.max(this.#debtMs + Math.min(ms, MOST_CHARGED_MS) - ALLOWED_MS, 0);
  }
}
