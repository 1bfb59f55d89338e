import { LRUCache } from "lru-cache";

const MAX_VERDICTS = 256;

interface Verdict {
  ask(): Promise<boolean>;
  allowed: Promise<boolean>;
}

/** Whether Consul last said that one service may call another. Only the first question about a pair waits for Consul. */
export class IntentionCache {
  readonly #verdicts = new LRUCache<string, Verdict>({ max: MAX_VERDICTS });

  /** A pair is denied until Consul has answered for it. */
  get(key: string, ask: () => Promise<boolean>): Promise<boolean> {
    let verdict = this.#verdicts.get(key);
    if (!verdict) {
      verdict = { ask, allowed: ask().catch(() => false) };
      this.#verdicts.set(key, verdict);
    }
    return verdict.allowed;
  }

  /** Asks about every pair again. One that gets no answer keeps its verdict. */
  async refresh(): Promise<void> {
    const renew = async (verdict: Verdict): Promise<void> => {
      verdict.allowed = Promise.resolve(await verdict.ask().catch(() => verdict.allowed));
    };
    await Promise.all([...this.#verdicts.values()].map(renew));
  }
}
