import fc from "fast-check";
import { expect, test } from "vitest";
import { SharedMeter } from "../../src/dashboard/shared-meter.js";
import { readingOf } from "../../src/dashboard/tally.js";
import { RequestStats } from "../../src/telemetry/request-stats.js";
import { MemorySiblings } from "../support/memory-siblings.js";

const monitorOf = (stats: RequestStats) => ({ byModel: new Map([["model", stats]]), refusals: 0 });

function answer(stats: RequestStats, { tokens, isFailure }) {
  stats.firstToken.observe(tokens / 100);
  stats.outcomes[isFailure ? "invalid" : "ok"]++;
  stats.promptTokens += 2 * tokens;
  stats.outputTokens += tokens;
}

test("the first process counts what one process would have, while the others restart", async () => {
  const request = fc.record({ index: fc.nat(2), tokens: fc.nat(500), isFailure: fc.boolean() });
  const round = fc.record({ requests: fc.array(request), queued: fc.nat(9), restarts: fc.subarray([1, 2]) });
  await fc.assert(
    fc.asyncProperty(fc.array(round, { minLength: 1 }), async (rounds) => {
      const siblings = new MemorySiblings();
      const start = (index: number) => {
        const stats = new RequestStats();
        return { stats, meter: new SharedMeter(monitorOf(stats), siblings.start(index)) };
      };
      const processes = [0, 1, 2].map(start);
      const alone = new RequestStats();
      for (const { requests, queued, restarts } of rounds) {
        for (const request of requests)
          for (const stats of [processes[request.index].stats, alone]) answer(stats, request);
        for (const { stats } of processes) stats.queued = queued;
        alone.queued = 3 * queued;
        for (const { meter } of processes.toReversed()) await meter.refresh();
        expect(processes[0].meter.read()).toEqual(readingOf(monitorOf(alone)));
        for (const index of restarts) processes[index] = start(index);
      }
    }),
  );
});
