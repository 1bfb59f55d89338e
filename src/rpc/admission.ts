import { createContextKey } from "@connectrpc/connect";
import type { StatorError } from "../common/stator-error.js";
import { Priority, type Start } from "../gen/stator/v1/generate_pb.js";
import { weightOfChoices } from "../request/choice-cost.js";
import { checkFlow, DEFAULT_FLOW, type Flow, flowOf, flowToWire } from "../request/flow.js";
import type { Claimant } from "./shares.js";

/** Who may call where keys are set: anyone, or only a key that may see mesh state. Unmarked means any key. */
export type Access = "open" | "operator";

/** Whoever sent a request to the public port. */
export interface Caller {
  /** Whether it may see mesh state. */
  readonly operator: boolean;
  /** Of its key. Empty without one. */
  readonly name: string;
  /** The SHA-256 of its key, by which the processes of one gateway know it. */
  readonly keyDigest?: string;
  /** The names that it may use, if it may not use all. */
  readonly models?: readonly string[] | undefined;
  readonly hasTokenLimit: boolean;
  /** Where a request of its stands in a full mesh, given what the request asks for. */
  flowOf(asked: Partial<Pick<Start, "priority" | "tenant">>): Flow;
  /** Takes tokens from its limit, which may put it in debt. Throws if it has none left. */
  takeTokens(count: number): void;
  /** Takes more tokens, or gives some back, and never throws. Those that were used `elsewhere` were another gateway's. */
  settleTokens(count: number, where?: "elsewhere"): void;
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
  name: "",
  hasTokenLimit: false,
  flowOf: ({ priority }) => (priority === Priority.BATCH ? flowOf({ priority }) : DEFAULT_FLOW),
  takeTokens: nothing,
  settleTokens: nothing,
  hold: () => nothing,
  charge: nothing,
  cacheSalt: (own) => own,
  onAccessLost: () => nothing,
};

/** Every caller of a mesh port. It is believed about whose request it brings. */
export const MESH_PEER: Caller = { ...ANYONE, flowOf };

/** In an RPC handler's context: who called the public port. Calls to a mesh port have the default. */
export const PUBLIC_CALLER = createContextKey(MESH_PEER);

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

export function claimantOf(caller: Caller, connection: object | undefined): Claimant & { caller: Caller } {
  return { connection, caller, key: caller === ANYONE || caller === MESH_PEER ? undefined : caller };
}

/**
 * Lets in all the starts of one request, or throws. It puts their cache salts and flows in the caller's scope.
 * `weight` is the memory that its body takes. Returns the way to stop counting against the key; the rest ends with
 * `request`.
 */
export function admit(
  starts: readonly Start[],
  caller: Caller,
  request: { take(places: number, bytes: number): void },
  weight: number,
): () => void {
  for (const start of starts) {
    start.cacheSalt = caller.cacheSalt(start.cacheSalt);
    checkFlow(start);
    if (caller !== MESH_PEER) Object.assign(start, flowToWire(caller.flowOf(start)));
  }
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
