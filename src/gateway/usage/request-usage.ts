import type { Caller } from "../../rpc/admission.js";
import type { OutputInit } from "../../rpc/generate/types.js";
import type { Outcome } from "../../telemetry/outcome.js";
import { computedTokensOf, NO_TOKENS, type TokenCounts } from "./usage-ledger.js";

type Usage = NonNullable<NonNullable<OutputInit["finish"]>["usage"]>;

/** What one request costs its key. */
export class RequestUsage {
  /** Whether a worker has been sent it. */
  wasSent = false;
  /** What its response says, once it has finished. */
  reported: Usage | undefined;
  #taken: number | undefined;

  constructor(
    private readonly caller: Caller | undefined,
    /** An earlier choice of the same request pays for the prompt. */
    private readonly sharesPrompt: boolean,
  ) {}

  /** Takes the prompt from the key's limit now, or a burst would pass before any of it had ended. Throws at the limit. */
  begin(promptTokens: number): void {
    if (this.#taken !== undefined || this.sharesPrompt) return;
    this.caller?.takeTokens(promptTokens);
    this.#taken = promptTokens;
  }

  /** `seen` is what the gateway counted as it went. Gives what the key is charged, and corrects its limit by that. */
  settle(outcome: Outcome, seen: TokenCounts): TokenCounts {
    const { reported, sharesPrompt } = this;
    const wasWorkedOn = outcome === "ok" || seen.outputTokens > 0 || (outcome === "cancelled" && this.wasSent);
    const { promptTokens = 0, cachedTokens = 0, completionTokens: outputTokens = 0 } = reported ?? {};
    const own = reported ? { promptTokens, cachedTokens, outputTokens } : wasWorkedOn ? seen : NO_TOKENS;
    const tokens = sharesPrompt ? { ...NO_TOKENS, outputTokens: own.outputTokens } : own;
    this.caller?.settleTokens(computedTokensOf(tokens) - (this.#taken ?? 0));
    return tokens;
  }
}
