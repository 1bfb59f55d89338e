import { z } from "zod";
import { randomFrom, shuffled } from "../random.js";
import { parseSettings, promptOptions, requestOf } from "./prompts.js";
import { MAX_TOKENS, requestCount, type Session, tokenCount, type Workload } from "./workload.js";

export const sharedPrefixOptions = promptOptions.extend({
  requests: requestCount.default(64),
  groups: requestCount.default(8),
  prefixLength: z.int().min(0).max(MAX_TOKENS).default(512),
  suffixLength: tokenCount.default(32),
  outputLength: tokenCount.default(32),
});
export type SharedPrefixOptions = z.input<typeof sharedPrefixOptions>;

/** Each prompt is its group's prefix and then a suffix of its own. */
export function sharedPrefixWorkload(options: SharedPrefixOptions = {}): Workload {
  const settings = parseSettings(sharedPrefixOptions, options);
  const sessions = groupOrder(settings.requests, settings.groups, settings.seed).map(
    (group, index): Session => ({
      length: 1,
      *requests() {
        const prefix = { key: `prefix ${group}`, length: settings.prefixLength };
        const suffix = { key: `suffix ${index}`, length: settings.suffixLength };
        yield requestOf([prefix, suffix], settings.outputLength, settings);
      },
    }),
  );
  return { name: "shared-prefix", settings, sessions };
}

/**
 * Every group once, so that a warm-up can cover them all, and then equal shares in random order. Any cycle would be
 * unfair: it can line up with round-robin, and it is the worst case for a cache that drops the least recently used.
 */
export function groupOrder(requests: number, groups: number, seed: number): number[] {
  const inTurn = Array.from({ length: requests }, (_, index) => index % groups);
  return [...inTurn.slice(0, groups), ...shuffled(inTurn.slice(groups), randomFrom(seed, "group order"))];
}
