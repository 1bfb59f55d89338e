import { Code, RATE_LIMITED, StatorError } from "../common/stator-error.js";

export const OUTCOMES = [
  "ok",
  "cancelled",
  "invalid",
  "limited",
  "overloaded",
  "unavailable",
  "timeout",
  "error",
] as const;
/** How a request ended, in a word that is safe as a label and holds none of the user's text. */
export type Outcome = (typeof OUTCOMES)[number];

const BY_CODE: Partial<Record<Code, Outcome>> = {
  [Code.Canceled]: "cancelled",
  [Code.InvalidArgument]: "invalid",
  [Code.Unimplemented]: "invalid",
  [Code.NotFound]: "invalid",
  [Code.ResourceExhausted]: "overloaded",
  [Code.Unavailable]: "unavailable",
  [Code.DeadlineExceeded]: "timeout",
};

/** An operator ended the request, such as by revoking its key. It counts as cancelled, whatever its code. */
export class Dismissed extends StatorError {}

export function outcomeOf(error: unknown): Outcome {
  if (error instanceof Dismissed) return "cancelled";
  if (error instanceof StatorError && error.reason === RATE_LIMITED) return "limited";
  return BY_CODE[StatorError.from(error).code] ?? "error";
}

/** The error status for a request's span, if it failed. A client that leaves is not a failure. */
export function failureOf(outcome: Outcome): string | undefined {
  return outcome === "ok" || outcome === "cancelled" ? undefined : outcome;
}
