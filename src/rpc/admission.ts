import { createContextKey } from "@connectrpc/connect";
import type { StatorError } from "../common/stator-error.js";
import type { Start } from "../gen/stator/v1/generate_pb.js";
import type { ActiveRequests } from "./active-requests.js";

/** Who may call where keys are set: anyone, or only a key that may see mesh state. Unmarked means any key. */
export type Access = "open" | "operator";

/** Whoever sent a request to the public port. */
export interface Caller {
  /** Whether it may see mesh state. */
  readonly operator: boolean;
  /** Counts requests against its limit of open ones, or throws. Returns their release, which is safe to repeat. */
  hold(count: number): () => void;
  /** Takes all of `count` requests from its rate limit, or throws and takes none. */
  charge(count: number): void;
  /** The salt that workers get in place of the client's own. */
  cacheSalt(own: string): string;
  /** Calls `listener` if the caller loses this access. Returns the way to stop listening. */
  onAccessLost(listener: (reason: StatorError) => void, access?: Access): () => void;
}

const nothing = (): void => {};

/** Every caller of a port that has no keys. */
export const ANYONE: Caller = {
  operator: true,
  hold: () => nothing,
  charge: nothing,
  cacheSalt: (own) => own,
  onAccessLost: () => nothing,
};

/** In an RPC handler's context: who called the public port. */
export const PUBLIC_CALLER = createContextKey(ANYONE);

/**
 * Lets in all the starts of one request, or throws and counts none. It puts their cache salts in the caller's scope.
 * The request has taken its own place in `requests`, which covers the first start. Returns the way to stop counting.
 */
export function admit(starts: readonly Start[], caller: Caller, requests: ActiveRequests): () => void {
  for (const start of starts) start.cacheSalt = caller.cacheSalt(start.cacheSalt);
  const releases = [caller.hold(starts.length)];
  const release = (): void => {
    for (const each of releases) each();
  };
  try {
    while (releases.length < starts.length) releases.push(requests.begin().end);
    caller.charge(starts.length);
  } catch (error) {
    release();
    throw error;
  }
  return release;
}
