import { pause, withAbortScope } from "../common/abort.js";
import { Backoff } from "../common/backoff.js";
import { Code, StatorError } from "../common/stator-error.js";
import { KvEventKind, KvEventService } from "../gen/stator/v1/kv_event_pb.js";
import type { Peer } from "../mesh/peer.js";
import { CacheReplica } from "./cache-replica.js";
import type { CacheView } from "./cache-view.js";
import type { Target } from "./target.js";

const QUIET_FAILURES = 5;

/** Keeps a target's cache and load current until `signal` aborts. A worker that has no events gets its cache guessed. */
export async function followCache(peer: Peer, view: CacheView, target: Target, signal: AbortSignal): Promise<void> {
  const replica = new CacheReplica(view, target);
  const isServed = await keepSubscribed(peer, "cache", signal, async (call, onResponse) => {
    for await (const response of peer.channel.client(KvEventService).subscribe(replica.cursor, { signal: call })) {
      if (signal.aborted || !replica.apply(response)) return;
      onResponse();
    }
  });
  if (!isServed) view.guess(target);
}

/** Keeps only a target's load current, by reports at least `gapMs()` apart. */
export async function followLoad(peer: Peer, target: Target, gapMs: () => number, signal: AbortSignal): Promise<void> {
  await keepSubscribed(peer, "load", signal, async (call, onResponse) => {
    const request = { loadOnly: true, minGapMs: gapMs() };
    const responses = peer.channel.client(KvEventService).subscribe(request, { signal: call });
    for await (const { load, hasStored, events } of responses) {
      if (signal.aborted) return;
      if (load) target.report(load);
      // A worker that does not know `load_only` sends its events.
      if (hasStored || events.some(({ kind }) => kind === KvEventKind.STORED)) target.storedEvents++;
      onResponse();
      if (gapMs() !== request.minGapMs) return;
    }
  });
}

/** Calls `subscribe` again whenever it ends. False if the worker does not have the service. */
async function keepSubscribed(
  peer: Peer,
  what: string,
  signal: AbortSignal,
  subscribe: (call: AbortSignal, onResponse: () => void) => Promise<void>,
): Promise<boolean> {
  const backoff = new Backoff(10, 500);
  let failures = 0;
  const onResponse = (): void => {
    backoff.reset();
    failures = 0;
  };
  while (!signal.aborted) {
    try {
      if (peer.ready) await withAbortScope(signal, (scope) => subscribe(scope.signal, onResponse));
    } catch (error) {
      if (!signal.aborted && StatorError.from(error).code === Code.Unimplemented) return false;
      // The first failures may be a worker's death, which its peer reports.
      if (!signal.aborted && ++failures > QUIET_FAILURES) peer.warn(`cannot follow the ${what} of ${peer.name}`, error);
    }
    await pause(backoff.nextDelayMs(), signal);
  }
  return true;
}
