import { createContextKey } from "@connectrpc/connect";
import type { StatorError } from "../common/stator-error.js";
import type { Start } from "../gen/stator/v1/generate_pb.js";
import { weightOfChoices } from "../request/choice-cost.js";
import type { ActiveRequest } from "./active-requests.js";
import type { Claimant } from "./shares.js";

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

/** An RPC on the public port, as its handler sees it. */
export interface PublicCall {
  /** The same for all calls on one connection. */
  readonly connection?: object;
  /** About how many bytes of memory its latest message takes. */
  readonly weight: number;
  /**
   * Whether the latest message is an empty one that the client did not send. Every generator between the socket and
   * the handler keeps the last message that it passed on, so a filler follows a large one to free it.
   */
  readonly isFiller: boolean;
  /** Keeps the call from counting as idle, until what it returns is called. */
  keepOpen(): () => void;
}

/** In an RPC handler's context. Calls to a mesh port have the default. */
export const PUBLIC_CALL = createContextKey<PublicCall>({ weight: 0, isFiller: false, keepOpen: () => nothing });

export function claimantOf(caller: Caller, connection: object | undefined): Claimant {
  return { connection, key: caller === ANYONE ? undefined : caller };
}

/**
 * Lets in all the starts of one request, or throws. It puts their cache salts in the caller's scope. `weight` is the
 * memory that its body takes. Returns the way to stop counting against the key; the rest ends with `request`.
 */
export function admit(starts: readonly Start[], caller: Caller, request: ActiveRequest, weight: number): () => void {
  for (const start of starts) start.cacheSalt = caller.cacheSalt(start.cacheSalt);
  // A request that generates nothing has no starts, and counts as one.
  const count = Math.max(starts.length, 1);
  const release = caller.hold(count);
  try {
    // A mesh port weighs nothing: its callers have done so.
    request.take(count, weight && weight + weightOfChoices(starts));
    caller.charge(count);
  } catch (error) {
    release();
    throw error;
  }
  return release;
}
