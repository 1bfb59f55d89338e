import { z } from "zod";
import type { RemotePrefillPolicy } from "../../router/kv-plan.js";
import { count, inGroup, option, type Values } from "./option-spec.js";

/** A gateway's values apply to the workers that set none of their own. */
export const REMOTE_PREFILL_OPTIONS = inGroup("prefill", {
  remotePrefill: option(z.boolean().default(false), "", "have prefill workers compute prompts"),
  conditionalDisagg: option(
    z.boolean().default(false),
    "",
    "the same, but only long prompts, and only while a prefill worker's queue is short",
  ),
  maxLocalPrefillLength: option(
    count(0, 2 ** 31).default(1000),
    "tokens",
    "with --conditional-disagg, the most uncached tokens computed locally",
  ),
  maxPrefillQueueSize: option(
    count(0, 2 ** 31).default(3),
    "count",
    "with --conditional-disagg, the queue at which prompts stay local",
  ),
});

export function remotePrefillOf(values: Values<typeof REMOTE_PREFILL_OPTIONS>): RemotePrefillPolicy | undefined {
  const { remotePrefill, conditionalDisagg: conditional, maxLocalPrefillLength, maxPrefillQueueSize } = values;
  return remotePrefill || conditional ? { conditional, maxLocalPrefillLength, maxPrefillQueueSize } : undefined;
}
