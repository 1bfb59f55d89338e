import type { OutputInit, RequestContext } from "../../rpc/generate/types.js";
import type { Outcome } from "../../telemetry/outcome.js";
import { computedTokensOf, NO_TOKENS, type TokenCounts } from "./usage-ledger.js";

type Usage = NonNullable<NonNullable<OutputInit["finish"]>["usage"]>;

/** What one request costs its key. */
export class RequestUsage {
  /** Whether a worker has been sent it. */
  wasSent = false;
  /** Whether a part of it has been computed, for a request that has no output tokens to show that. */
  hasResult = false;
  /** What its response says, once it has finished. */
  reported: Usage | undefined;
  #taken: number | undefined;

  constructor(private readonly context: Omit<RequestContext, "signal">) {}

  /** Takes the prompt from the key's limit now, or a burst would pass before any of it had ended. Throws at the limit. */
  begin(promptTokens: number): void {
    const { caller, sharesPrompt, choices } = this.context;
    if (this.#taken !== undefined) return;
    const tokens = sharesPrompt ? 0 : promptTokens;
    if (choices?.isAdmitted) caller?.settleTokens(tokens);
    else caller?.takeTokens(tokens);
    if (choices) choices.isAdmitted = true;
    this.#taken = tokens;
  }

  /** Gives what the key is charged, and corrects its limit by that. `seen` is what the gateway counted as it went. */
  settle(outcome: Outcome, seen: TokenCounts, mostCachedTokens: number): TokenCounts {
    const { caller, sharesPrompt } = this.context;
    const wasWorkedOn = this.hasResult || seen.outputTokens > 0 || (outcome === "cancelled" && this.wasSent);
    const { promptTokens = 0, cachedTokens = 0, completionTokens: outputTokens = 0 } = this.reported ?? {};
    const own = this.reported ? { promptTokens, cachedTokens, outputTokens } : wasWorkedOn ? seen : NO_TOKENS;
    const prompt = {
      promptTokens: own.promptTokens,
      cachedTokens: Math.min(own.cachedTokens, own.promptTokens, mostCachedTokens),
    };
    const tokens = { ...(sharesPrompt ? NO_TOKENS : prompt), outputTokens: own.outputTokens };
    caller?.settleTokens(computedTokensOf(tokens) - (this.#taken ?? 0));
    return tokens;
  }
}
