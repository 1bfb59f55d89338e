import { ChoiceFailed, type ChoiceOutput } from "../run-choices.js";
import { inClientTerms } from "./field-names.js";
import type { CompletionRequest } from "./parse-request.js";
import type { CompletionRoute } from "./response-shapes.js";

/** A request that is being answered. */
export interface Completion {
  route: CompletionRoute;
  request: CompletionRequest;
  outputs: AsyncIterable<ChoiceOutput>;
  signal: AbortSignal;
}

/** What to tell the client of an error that ended the outputs. */
export function failureOf({ request: { names, n }, signal }: Completion, error: unknown): unknown {
  if (signal.aborted) return signal.reason;
  if (error instanceof ChoiceFailed) return inClientTerms(error.cause, names, Math.floor(error.choice / n));
  return inClientTerms(error, names);
}
