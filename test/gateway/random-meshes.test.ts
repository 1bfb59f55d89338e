import fc from "fast-check";
import { expect, onTestFinished, test, vi } from "vitest";
import { Code, StatorError } from "../../src/common/stator-error.js";
import { Watchdog } from "../../src/gateway/watchdog/watchdog.js";
import { Feature } from "../../src/gen/stator/v1/model_card_pb.js";
import { Role } from "../../src/gen/stator/v1/register_pb.js";
import { POLICY_NAMES } from "../../src/router/routing-policy.js";
import { useAwakeClock } from "../support/awake-clock.js";
import { counting, MemoryMesh, tokenAt } from "../support/memory-mesh.js";
import { readAnswer, tokenInput } from "../support/requests.js";
import { range } from "../support/sim-scheduler.js";

const anyWorker = fc.record({
  name: fc.constantFrom("toy", "toy", "toy", "other"),
  fingerprint: fc.constantFrom("a", "a", "b"),
  features: fc.subarray([Feature.PENALTIES, Feature.LOGIT_BIAS, Feature.REPLAY]),
  contextLength: fc.constantFrom(8, 16, 32),
  role: fc.constantFrom(Role.WORKER, Role.WORKER, Role.WORKER, Role.DECODE, Role.PREFILL),
  fault: fc.constantFrom("none", "none", "none", "dies", "drains", "fails", "is full"),
  faultAt: fc.nat(3),
});
const anyRequest = fc.record({
  length: fc.oneof(fc.integer({ min: 1, max: 7 }), fc.integer({ min: 1, max: 36 })),
  maxTokens: fc.integer({ min: 1, max: 20 }),
  penalty: fc.constantFrom(0, 0, 1),
  logitBias: fc.constantFrom({}, {}, { 9: 1 }),
  pin: fc.nat(5),
  isPinned: fc.constantFrom(false, false, true),
  leavesAt: fc.constantFrom(0, 0, 0, 1, 2),
  copies: fc.integer({ min: 1, max: 3 }),
});
const anyGateway = fc.record({ router: fc.constantFrom(...POLICY_NAMES), remote: fc.boolean() });

/** The rule as the docs give it, written apart from the gateway's own. */
function isAble({ name, role, features, contextLength }, length, penalty, logitBias, isUnderWay = false) {
  if (name !== "toy" || role === Role.PREFILL || length >= contextLength) return false;
  if (penalty && !(features.includes(Feature.PENALTIES) && (!isUnderWay || features.includes(Feature.REPLAY))))
    return false;
  return Object.keys(logitBias).length === 0 || features.includes(Feature.LOGIT_BIAS);
}

async function addWorker(mesh, spec, visits) {
  const { fault, faultAt, role, ...card } = spec;
  const worker = { ...spec, isGone: false };
  const answer = counting(card.contextLength, async (made) => {
    if (fault === "is full") throw new StatorError(Code.ResourceExhausted, "full");
    if (made !== faultAt || fault === "none") return;
    if (fault === "fails") throw new Error("a bug");
    worker.isGone = true;
    await (fault === "dies" ? worker.kill() : worker.drain());
  });
  const handler = (start, context) => {
    const { ids, generatedCount } = start.input.value;
    const { presencePenalty, logitBias } = start.sampling;
    visits.push({ worker, wasAble: isAble(spec, ids.length, presencePenalty, logitBias, generatedCount > 0) });
    return answer(start, context);
  };
  return Object.assign(worker, await mesh.worker(handler, card, { role }));
}

async function ask(generate, start, leavesAt) {
  const leave = new AbortController();
  const onOutput = (_, count) => count === leavesAt && leave.abort(new StatorError(Code.Canceled, "left"));
  return readAnswer(generate(start, leave.signal), onOutput).catch((error) => ({ error }));
}

async function checkRequest(request, { generate }, workers, visits) {
  const { length, maxTokens, penalty, logitBias, leavesAt, copies } = request;
  const workerId = request.isPinned ? `worker-${request.pin}` : "";
  const sampling = { presencePenalty: penalty, logitBias };
  const start = { model: "toy", input: tokenInput(range(length)), maxTokens, sampling, workerId };
  const present = workers.filter(({ isGone }) => !isGone);
  const able = present.filter((one) => isAble(one, length, penalty, logitBias) && (!workerId || one.id === workerId));
  // A model that has only prefill workers is waited for, as one that is starting is.
  if (present.filter(({ name }) => name === "toy").every(({ role }) => role === Role.PREFILL)) return "skipped";
  visits.length = 0;
  const results = await Promise.all(range(copies).map(() => ask(generate, start, leavesAt)));

  expect(visits.filter(({ wasAble }) => !wasAble)).toEqual([]);
  if (able.length === 0) {
    // A request that had waited would be UNAVAILABLE.
    for (const { error } of results) expect([Code.InvalidArgument, Code.Unimplemented]).toContain(error?.code);
    expect(visits).toEqual([]);
    return "refused";
  }
  if (workerId) expect(visits[0].worker.id).toBe(workerId);
  const metNoFault = visits.every(({ worker }) => worker.fault === "none");
  for (const { error, tokens, workers: route } of results) {
    if (error) {
      // After a fault, a copy that comes late may find that no worker left can serve it.
      if (metNoFault) expect(error.message).toBe("left");
      expect(error).toBeInstanceOf(StatorError);
      continue;
    }
    const served = route.map((id) => workers.find((worker) => worker.id === id));
    expect(new Set(served.map(({ fingerprint }) => fingerprint)).size).toBe(1);
    expect(tokens).toEqual(range(tokens.length, length).map(tokenAt));
    // A pinned answer keeps the length that it would have had, wherever it ends.
    const room = Math.min(...[...served, ...(workerId ? able : [])].map(({ contextLength }) => contextLength)) - length;
    expect(tokens.length).toBeGreaterThanOrEqual(Math.min(maxTokens, room));
    expect(tokens.length).toBeLessThanOrEqual(maxTokens);
  }
  return results.some(({ workers: route }) => route?.length > 1) ? "moved" : "served";
}

test("in any mesh a request reaches only workers that can serve it, is refused at once if none can, and leaves no booking", async () => {
  const outcomes = new Set();
  const clock = useAwakeClock();
  // Setting workers aside has tests of its own, and would change who is present.
  const watch = vi.spyOn(Watchdog.prototype, "watch").mockReturnValue({ first() {}, end() {} });
  onTestFinished(() => watch.mockRestore());
  const property = fc.asyncProperty(
    fc.array(anyWorker, { minLength: 1, maxLength: 6 }),
    anyGateway,
    fc.array(anyRequest, { minLength: 1, maxLength: 5 }),
    async (specs, options, requests) => {
      const mesh = new MemoryMesh();
      try {
        const [workers, visits] = [[], []];
        for (const spec of specs) workers.push(await addWorker(mesh, spec, visits));
        const router = mesh.router();
        const gateway = await mesh.gateway({ ...options, failoverTimeoutMs: 0 });
        await gateway.gateway.loadTokenizers();
        for (const request of requests) {
          outcomes.add(await clock.until(checkRequest(request, gateway, workers, visits)));
          const open = () => workers.reduce((sum, worker) => sum + worker.requests.size, 0);
          await clock.advance(100);
          expect([gateway.bookings(), router.bookings(), open()]).toEqual([0, 0, 0]);
        }
        expect(mesh.logs.filter(({ level }) => level === "error")).toEqual([]);
      } finally {
        mesh.close();
      }
    },
  );
  await fc.assert(property, { numRuns: 200 });
  expect([...outcomes].sort()).toEqual(["moved", "refused", "served", "skipped"]);
});
