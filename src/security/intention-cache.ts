import { LRUCache } from "lru-cache";

const MAX_VERDICTS = 256;

interface Verdict {
  ask(): Promise<boolean>;
  allowed: Promise<boolean>;
}

/** Consul's last word on each pair of services. Only the first question about a pair waits for Consul. */
export class IntentionCache {
  readonly #verdicts = new LRUCache<string, Verdict>({ max: MAX_VERDICTS });

  constructor(private readonly onFailure: (error: unknown) => void) {}

  /** A pair on which Consul has never spoken is denied. */
  get(key: string, ask: () => Promise<boolean>): Promise<boolean> {
    let verdict = this.#verdicts.get(key);
    if (!verdict) {
      verdict = { ask, allowed: this.#answer(ask, false) };
      this.#verdicts.set(key, verdict);
    }
    return verdict.allowed;
  }

  /** Asks about every pair again. One that gets no answer keeps its verdict. */
  async refresh(): Promise<void> {
    const renew = async (verdict: Verdict): Promise<void> => {
      verdict.allowed = Promise.resolve(await this.#answer(verdict.ask, await verdict.allowed));
    };
    await Promise.all([...this.#verdicts.values()].map(renew));
  }

  #answer(ask: Verdict["ask"], fallback: boolean): Promise<boolean> {
    return ask().catch((error) => {
      this.onFailure(error);
      return fallback;
    });
  }
}
