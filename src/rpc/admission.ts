import { createContextKey } from "@connectrpc/connect";
import { Code, StatorError } from "../common/stator-error.js";
import type { Access, HttpRequest } from "../http/types.js";

/** Whoever sent a request to the public port. */
export interface Caller {
  /** Whether it may see mesh state. */
  readonly operator: boolean;
  /** Counts requests as open, or throws. Returns the way to stop, which may be called twice. */
  hold(count: number): () => void;
  /** Takes all of `count` requests from its rate limit, or throws and takes none. */
  charge(count: number): void;
  /** The salt that workers get in place of the client's own. */
  cacheSalt(own: string): string;
  /** Calls `listener` if the caller loses this access. Returns the way to stop listening. */
  onBarred(listener: (reason: StatorError) => void, access?: Access): () => void;
}

/** Tells the caller from the headers alone. Throws if it lacks the access. */
export type Guard = (request: HttpRequest, access: Access | undefined) => Caller;

const nothing = (): void => {};

/** Every caller of a port that has no keys. */
export const ANYONE: Caller = {
  operator: true,
  hold: () => nothing,
  charge: nothing,
  cacheSalt: (own) => own,
  onBarred: () => nothing,
};

export const NO_GUARD: Guard = () => ANYONE;

/** Where an RPC's handler finds its caller. */
export const CALLER = createContextKey(ANYONE);

export class RateLimited extends StatorError {
  constructor(
    limit: string,
    readonly retryAfterSeconds: number,
  ) {
    super(Code.ResourceExhausted, `this API key is at its limit of ${limit}; try again in ${retryAfterSeconds} s`);
  }
}
