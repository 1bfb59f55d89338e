import type { Labels, Metric } from "../../telemetry/metrics.js";
import type { Outcome } from "../../telemetry/outcome.js";

/** Stands for the keys that are past a limit. No key can have this name. */
export const OTHER_KEYS = "(others)";
const MAX_ROWS = 100_000;
/** Only so many pairs of key and model, the first to be seen, have series of their own in the metrics. */
const MAX_LABELLED_ROWS = 500;

const REFUSALS: readonly Outcome[] = ["invalid", "limited", "overloaded"];

const HELP = {
  requests: "Requests that have ended, however.",
  refused: "Requests that were turned away, for a limit or for bad input.",
  cancelled: "Requests whose client left.",
  promptTokens: "Tokens in prompts.",
  cachedTokens: "Those of them that came from the KV cache.",
  outputTokens: "Tokens generated.",
};
export type UsageCount = keyof typeof HELP;
export const USAGE_COUNTS = Object.keys(HELP) as UsageCount[];

export type TokenCounts = Record<"promptTokens" | "cachedTokens" | "outputTokens", number>;

/** See `KeyUsage` in usage.proto. */
export interface UsageRow extends Record<UsageCount, number> {
  keyName: string;
  model: string;
}

export const NO_TOKENS: TokenCounts = { promptTokens: 0, cachedTokens: 0, outputTokens: 0 };

/** What counts against a key's share and its limit. */
export function computedTokensOf({ promptTokens, cachedTokens, outputTokens }: TokenCounts): number {
  return Math.max(promptTokens - cachedTokens, 0) + outputTokens;
}

/** Counts of use, by key and model. */
export class UsageLedger {
  readonly #rows = new Map<string, UsageRow>();

  /** In the order in which they began. */
  get rows(): UsageRow[] {
    return [...this.#rows.values()];
  }

  /** `model` must come from a worker's card, never from a request. */
  count(keyName: string, model: string, outcome: Outcome, tokens: TokenCounts, requests = 1): void {
    const refused = REFUSALS.includes(outcome) ? requests : 0;
    this.add({ keyName, model, requests, refused, cancelled: outcome === "cancelled" ? requests : 0, ...tokens });
  }

  add(counts: UsageRow): void {
    const keyOf = (name: string): string => `${name.length} ${name}${counts.model}`;
    const hasPlace = this.#rows.size < MAX_ROWS || this.#rows.has(keyOf(counts.keyName));
    const keyName = hasPlace ? counts.keyName : OTHER_KEYS;
    const row = this.#rows.get(keyOf(keyName));
    if (!row) this.#rows.set(keyOf(keyName), { ...counts, keyName });
    else for (const name of USAGE_COUNTS) row[name] += counts[name];
  }

  metrics(prefix: string): Metric[] {
    return USAGE_COUNTS.map((name) => ({
      name: `${prefix}_key_${snakeCase(name)}_total`,
      help: `${HELP[name]} By API key.`,
      read: () => this.#labelled().map((row): [Labels, number] => [{ key: row.keyName, model: row.model }, row[name]]),
    }));
  }

  #labelled(): UsageRow[] {
    const { rows } = this;
    const rest = new UsageLedger();
    for (const row of rows.splice(MAX_LABELLED_ROWS)) rest.add({ ...row, keyName: OTHER_KEYS });
    return [...rows, ...rest.rows];
  }
}

export function snakeCase(name: string): string {
  return name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
}
