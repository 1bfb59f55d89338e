import { create } from "@bufbuild/protobuf";
import { invalid, type StatorError } from "../common/stator-error.js";
import type { Start } from "../gen/stator/v1/generate_pb.js";
import { type ModelCard, type RequestCounts, RequestCountsSchema } from "../gen/stator/v1/model_card_pb.js";

const LIMITS = [
  { count: "biasedTokens", field: "logit_bias", unit: "tokens" },
  {
    count: "stopTokensWithMinTokens",
    field: "stop_token_ids",
    unit: "items with min_tokens, counting the model's end tokens,",
  },
] as const;

/** How much a request has of each thing that a card may limit. */
export function countsOf({ sampling, minTokens, stopTokenIds }: Start, card: ModelCard): RequestCounts {
  return create(RequestCountsSchema, {
    biasedTokens: Object.keys(sampling?.logitBias ?? {}).length,
    stopTokensWithMinTokens: minTokens > 0 ? new Set([...stopTokenIds, ...card.stopTokenIds]).size : 0,
  });
}

export function isWithinLimits(card: ModelCard, counts: RequestCounts): boolean {
  return !exceededLimit(card, counts);
}

/** The error for a request that is not within the card's limits. */
export function pastLimit(card: ModelCard, counts: RequestCounts): StatorError {
  const { count, field, unit } = exceededLimit(card, counts)!;
  return invalid(field, `must have at most ${card.limits![count]} ${unit} on this model's engine`, counts[count]);
}

function exceededLimit({ limits }: ModelCard, counts: RequestCounts): (typeof LIMITS)[number] | undefined {
  return limits && LIMITS.find(({ count }) => limits[count] > 0 && counts[count] > limits[count]);
}
