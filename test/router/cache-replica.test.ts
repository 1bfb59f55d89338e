import fc from "fast-check";
import { expect, test } from "vitest";
import { KvEventLog } from "../../src/kv/event-log.js";
import { CacheReplica } from "../../src/router/cache-replica.js";
import { CacheView } from "../../src/router/cache-view.js";
import { engineRequest, range, SimScheduler } from "../support/sim-scheduler.js";

const sorted = (hashes: Iterable<bigint>) => [...BigUint64Array.from(hashes).sort()];

/** A real scheduler and log, and a subscription between them and a replica that can lose or repeat a message. */
class Link {
  resubscriptions = 0;
  sim: SimScheduler;
  log: KvEventLog;
  readonly target;
  readonly #replica: CacheReplica;
  #sent;

  constructor(view: CacheView) {
    this.target = view.addTarget(4);
    this.#replica = new CacheReplica(view, this.target);
    this.restart();
  }

  restart() {
    this.sim = new SimScheduler({ blockCount: 12 });
    this.log = new KvEventLog(60);
    this.#sent = this.#replica.cursor;
  }

  clear() {
    this.sim = new SimScheduler({ blockCount: 12 });
    this.log.append([{ kind: "cleared" }]);
  }

  work(prompt: number[]) {
    this.sim.run(engineRequest(prompt, 5));
    this.log.append(this.sim.scheduler.pool.takeChanges());
  }

  drop() {
    const response = this.log.since(this.#sent);
    this.#sent = this.log.cursor;
    return response;
  }

  deliver(times = 1) {
    const response = this.drop();
    if (range(times).every(() => this.#replica.apply(response))) return;
    this.resubscriptions++;
    this.#sent = this.#replica.cursor;
    expect(this.#replica.apply(this.drop())).toBe(true);
  }

  repeat() {
    this.deliver(2);
  }
}

test("the index equals the workers' caches after any mix of events, drops, repeats, clears and restarts", () => {
  const prompt = fc.tuple(fc.nat(3), fc.integer({ min: 1, max: 30 })).map(([first, length]) => range(length, first));
  const action = fc.constantFrom("work", "work", "work", "deliver", "deliver", "drop", "repeat", "clear", "restart");
  let resubscriptions = 0;
  fc.assert(
    fc.property(fc.array(fc.tuple(fc.nat(2), action, prompt), { maxLength: 80, size: "max" }), (steps) => {
      const view = new CacheView(() => 0);
      const links = range(3).map(() => new Link(view));
      for (const [worker, name, tokens] of steps) links[worker][name](tokens);
      for (const link of links) {
        // A loss shows when the next event arrives.
        link.work(range(4, 99));
        link.deliver();
        resubscriptions += link.resubscriptions;
      }
      for (const { target, sim } of links) {
        expect(sorted(view.index.blocksOf(target.column))).toEqual(sorted(sim.scheduler.pool.hashes()));
      }
    }),
  );
  expect(resubscriptions).toBeGreaterThan(20);
});

test("one missed event costs one recovery, by replay; a late or long-gone subscriber gets a snapshot", () => {
  const link = new Link(new CacheView(() => 0));
  link.work(range(8));
  expect(link.log.since({ epoch: "", lastEventId: 0n }).snapshot.blockHashes).toHaveLength(3);
  link.deliver();
  const caughtUp = link.log.cursor;
  link.work(range(8, 1));
  link.drop();
  for (const first of [2, 3]) {
    link.work(range(8, first));
    link.deliver();
  }
  expect(link.resubscriptions).toBe(1);
  expect(link.log.since(caughtUp).snapshot).toBeUndefined();
  for (const first of range(20, 4)) link.work(range(8, first));
  expect(link.log.since(caughtUp)).toMatchObject({
    snapshot: { lastEventId: link.log.cursor.lastEventId },
    events: [],
  });
});
