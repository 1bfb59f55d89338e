import { pause, withAbortScope } from "../common/abort.js";
import { Backoff } from "../common/backoff.js";
import { Code, StatorError } from "../common/stator-error.js";
import { KvEventService } from "../gen/stator/v1/kv_event_pb.js";
import type { Peer } from "../mesh/peer.js";
import { CacheReplica } from "./cache-replica.js";
import type { CacheView } from "./cache-view.js";
import type { Target } from "./target.js";

const QUIET_FAILURES = 5;

/** Keeps a target's cache and load current until `signal` aborts. A worker that has no events gets its cache guessed. */
export async function followEvents(peer: Peer, view: CacheView, target: Target, signal: AbortSignal): Promise<void> {
  const replica = new CacheReplica(view, target);
  const backoff = new Backoff(10, 500);
  let failures = 0;
  const subscribe = async (scope: AbortController): Promise<void> => {
    const responses = peer.channel.client(KvEventService).subscribe(replica.cursor, { signal: scope.signal });
    for await (const response of responses) {
      if (signal.aborted || !replica.apply(response)) return;
      backoff.reset();
      failures = 0;
    }
  };
  while (!signal.aborted) {
    try {
      if (peer.ready) await withAbortScope(signal, subscribe);
    } catch (error) {
      if (!signal.aborted && StatorError.from(error).code === Code.Unimplemented) return view.guess(target);
      // The first failures may be a worker's death, which its peer reports.
      if (!signal.aborted && ++failures > QUIET_FAILURES) peer.warn(`cannot follow the cache of ${peer.name}`, error);
    }
    await pause(backoff.nextDelayMs(), signal);
  }
}
