import type { LoadRequest } from "../workloads/workload.js";

export const MAX_ANSWER_LENGTH = 2 ** 24;

export interface Usage {
  promptTokens: number;
  outputTokens: number;
  /** Undefined if the server does not say. */
  cachedTokens: number | undefined;
}

/** What a target answered, and when each piece came. */
export interface TimedResponse {
  text: string;
  tokenIds: number[];
  /** When each piece of the answer came, by `performance.now()`. Never empty. */
  arrivals: number[];
  usage?: Usage | undefined;
  worker?: string | undefined;
}

/** An endpoint under load. It never retries, since that would hide failures and the time that they took. */
export interface Target {
  readonly url: string;
  /** Empty if the server is left to choose. */
  readonly model: string;
  /** What the model's workers run, if the endpoint is Stator and says. */
  readonly engines: readonly string[];
  send(request: LoadRequest, options: { ignoreEos: boolean; signal: AbortSignal }): Promise<TimedResponse>;
  close(): Promise<void>;
}

/** The failure of one request, which a run counts and survives. */
export class RequestFailure extends Error {
  /** `kind` is one of a few short names, such as "HTTP 429", by which failures are grouped. */
  constructor(
    readonly kind: string,
    message: string,
  ) {
    super(message);
  }
}

/** Records a piece of an answer. The bound is for a server that never stops. */
export function addPiece(answer: TimedResponse, text: string, now: number): void {
  answer.text += text;
  answer.arrivals.push(now);
  if (Math.max(answer.text.length, answer.arrivals.length, answer.tokenIds.length) > MAX_ANSWER_LENGTH) {
    throw new RequestFailure("bad response", `the answer is longer than ${MAX_ANSWER_LENGTH} characters or tokens`);
  }
}
