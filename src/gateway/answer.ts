import type { Output } from "../gen/stator/v1/generate_pb.js";
import type { RequestCounts } from "../gen/stator/v1/model_card_pb.js";
import type { MediaSpan } from "../kv/media-span.js";
import type { Need } from "../request/features.js";
import type { OutputInit, StartInit } from "../rpc/generate/types.js";

/** One request's progress, kept at the gateway so that it outlives any worker. */
export interface Answer {
  /** Whether a worker could take it up from here. */
  readonly resumable: boolean;
  /** The tokens that a worker must hold before it can add one. Empty if the gateway does not see tokens. */
  readonly tokens: readonly number[];
  /** Their number, which is cheaper to ask for. */
  readonly tokenCount: number;
  readonly media: readonly MediaSpan[];
  /** What a worker's limits must allow. Absent where the server that gets the request checks that itself. */
  readonly counts?: RequestCounts;
  /** What a worker must be able to do, to take it up when it has this many tokens. */
  needsAt(tokenCount: number): readonly Need[];
  /** What to ask of the next worker, as a new object. */
  workerRequest(): StartInit;
  /** After a worker has refused the request: asks less of tools that are not strict. False if there is no less to ask. */
  loosen?(): boolean;
  /**
   * Turns a worker's output into the client's, or into several where one would lose the order of reasoning, text and
   * calls. Once one has a finish, the answer is complete.
   */
  accept(output: Output): OutputInit | OutputInit[];
}
