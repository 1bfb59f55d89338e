import fc from "fast-check";
import { expect, test } from "vitest";
import { blockHashes } from "../../src/kv/block-hash.js";
import { promptOfTokens } from "../../src/router/prompt.js";
import { Router } from "../../src/router/router.js";
import { createPolicy } from "../../src/router/routing-policy.js";
import { seatAt } from "../../src/router/seats.js";
import { range } from "../support/sim-scheduler.js";

function gatewayAt(seat, workers: number) {
  const router = new Router(createPolicy({ router: "kv", prefillWeight: 32 }), undefined, () => seat);
  const targets = range(workers).map((position) => Object.assign(router.view.addTarget(16), { position }));
  return { router, targets, pick: (tokens) => router.decide(targets, promptOfTokens(tokens)).target.position };
}
const meshes = fc.record({ gateways: fc.integer({ min: 2, max: 5 }), spare: fc.nat(8), timeMs: fc.nat() });

test("gateways that pick in the same instant take different idle workers", () => {
  fc.assert(
    fc.property(meshes, ({ gateways, spare, timeMs }) => {
      const picks = range(gateways).map((index) =>
        gatewayAt(seatAt(index, gateways, timeMs), gateways + spare).pick(range(100)),
      );
      expect(new Set(picks).size).toBe(gateways);
    }),
  );
});

test("one cached block is reason enough to go to another gateway's idle worker", () => {
  fc.assert(
    fc.property(meshes, fc.nat(), ({ gateways, spare, timeMs }, any) => {
      const { router, targets, pick } = gatewayAt(seatAt(0, gateways, timeMs), gateways + spare);
      const holder = targets[any % targets.length];
      router.view.store(holder, blockHashes(range(16), 16));
      expect(pick(range(1000))).toBe(holder.position);
    }),
  );
});

test("a gateway whose peer is idle uses every worker in turn", () => {
  const picks = range(3).map((second) => gatewayAt(seatAt(1, 2, 1000 * second), 3).pick(range(100)));
  expect(picks.sort()).toEqual([0, 1, 2]);
});
