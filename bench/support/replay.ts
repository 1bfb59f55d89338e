import { Scheduler } from "../../src/engine/scheduler/scheduler.js";
import { DEFAULT_SIM_TIMING, SimRunner, stepDuration } from "../../src/engine/sim/sim-runner.js";
import { FairQueue, type Ticket } from "../../src/gateway/queue/fair-queue.js";
import type { Capacity } from "../../src/gen/stator/v1/model_card_pb.js";
import { DEFAULT_CACHE_KEY } from "../../src/kv/cache-key.js";
import { KvEventLog } from "../../src/kv/event-log.js";
import { DEFAULT_FLOW } from "../../src/request/flow.js";
import { CacheReplica } from "../../src/router/cache-replica.js";
import { promptOfTokens } from "../../src/router/prompt.js";
import { type Booking, Router } from "../../src/router/router.js";
import { createPolicy, type RoutingOptions } from "../../src/router/routing-policy.js";
import { seatAt } from "../../src/router/seats.js";
import type { Target } from "../../src/router/target.js";
import { capacityOf } from "../../src/worker/engines/built-in.js";

const GREEDY = { temperature: 0, topK: 0, topP: 1, minP: 0, seed: 0n };
/** Events reach the routers this often: a worker's gap between messages, and then some network. */
const EVENT_INTERVAL_MS = 25;

export interface ReplayRequest {
  atMs: number;
  tokens: number[];
  maxTokens: number;
}

export interface ReplayMesh extends RoutingOptions {
  gateways: number;
  workers: number;
  blockSize: number;
  cacheTokens: number;
  /** How many workers' worth of speed and batch each one has. */
  strength: number;
  /** How many of the gateways get no requests, as standbys do. */
  idleGateways?: number;
  /** Sends every request on at once, as to workers that state no capacity. */
  withoutQueue?: boolean;
}

export interface WorkerTotals {
  requests: number;
  promptTokens: number;
  cachedTokens: number;
  outputTokens: number;
}

interface Running {
  booking: Booking;
  atMs: number;
}

/** The real scheduler and event log over the simulated runner, on a clock that the replay moves. */
class ReplayWorker {
  readonly totals: WorkerTotals = { requests: 0, promptTokens: 0, cachedTokens: 0, outputTokens: 0 };
  readonly capacity: Capacity | undefined;
  readonly log = new KvEventLog();
  stepEndsAt = Number.POSITIVE_INFINITY;
  readonly #runner: SimRunner;
  readonly #scheduler: Scheduler;
  readonly #running = new Map<number, Running>();
  #arrivals: (ReplayRequest & Running)[] = [];
  #sampled: (number | undefined)[] = [];

  constructor(
    private readonly mesh: ReplayMesh,
    private readonly firstTokenMs: number[],
  ) {
    const { blockSize, cacheTokens, strength } = mesh;
    const [maxSequences, prefillChunkTokens] = [64 * strength, 2048 * strength];
    this.#runner = new SimRunner({
      cache: { blockSize, blockCount: Math.floor(cacheTokens / blockSize) },
      tokenRange: { first: 0, end: 1000 },
    });
    this.#scheduler = new Scheduler(this.#runner, {
      contextLength: cacheTokens,
      maxSequences,
      prefillChunkTokens,
    });
    this.capacity = mesh.withoutQueue ? undefined : capacityOf({ maxSequences, prefillChunkTokens });
    this.log.load = this.#scheduler.load;
  }

  accept(request: ReplayRequest, booking: Booking, now: number): void {
    this.#arrivals.push({ ...request, booking });
    if (this.stepEndsAt === Number.POSITIVE_INFINITY) this.#startStep(now);
  }

  endStep(): void {
    const now = this.stepEndsAt;
    for (const { id, cachedTokens, finish } of this.#scheduler.commit(this.#sampled)) {
      const { booking, atMs } = this.#running.get(id)!;
      this.totals.outputTokens++;
      if (cachedTokens !== undefined) {
        this.totals.cachedTokens += cachedTokens;
        this.firstTokenMs.push(now - atMs);
        booking.prefilled();
      }
      if (finish) booking.release();
    }
    this.log.append(this.#scheduler.pool.takeChanges());
    this.log.load = this.#scheduler.load;
    this.#startStep(now);
  }

  #startStep(now: number): void {
    for (const { tokens, maxTokens, booking, atMs } of this.#arrivals.splice(0)) {
      this.#running.set(this.totals.requests, { booking, atMs });
      this.#scheduler.add(this.totals.requests++, {
        tokens,
        maxTokens,
        sampling: GREEDY,
        stopTokenIds: [],
        cacheKey: DEFAULT_CACHE_KEY,
      });
      this.totals.promptTokens += tokens.length;
    }
    this.stepEndsAt = Number.POSITIVE_INFINITY;
    if (this.#scheduler.idle) return;
    const chunks = this.#scheduler.plan();
    const { stepMs } = DEFAULT_SIM_TIMING;
    this.stepEndsAt = now + stepMs + (stepDuration(chunks, DEFAULT_SIM_TIMING) - stepMs) / this.mesh.strength;
    this.#sampled = this.#runner.compute(chunks);
  }
}

/** Sends each request, at its time, through the next gateway's router. The routers share nothing but the events. */
export function replay(
  requests: Iterable<ReplayRequest>,
  mesh: ReplayMesh,
): { workers: WorkerTotals[]; firstTokenMs: number[] } {
  let now = 0;
  let nextDeliveryAt = 0;
  const firstTokenMs: number[] = [];
  const workers = Array.from({ length: mesh.workers }, () => new ReplayWorker(mesh, firstTokenMs));
  const gateways = Array.from({ length: mesh.gateways }, (_, position) => {
    const router = new Router(
      createPolicy(mesh),
      () => now,
      () => seatAt(position, mesh.gateways, now),
    );
    const targets = workers.map(() => router.view.addTarget(mesh.blockSize));
    for (const target of targets) target.position = target.column;
    const queue = new FairQueue<Target>({ requests: Infinity, bytes: Infinity }, () => now);
    return { router, queue, targets, replicas: targets.map((target) => new CacheReplica(router.view, target)) };
  });

  const deliverEvents = (): void => {
    if (now < nextDeliveryAt) return;
    nextDeliveryAt = now - (now % EVENT_INTERVAL_MS) + EVENT_INTERVAL_MS;
    for (const { replicas } of gateways) {
      for (const [index, replica] of replicas.entries()) replica.apply(workers[index]!.log.since(replica.cursor));
    }
  };
  /** Requests whose turn has come. A gateway routes them just after the event that let them go. */
  const due: (() => void)[] = [];
  const dispatchDue = (): void => {
    while (due.length > 0) due.shift()!();
  };
  const stepUntil = (time: number): void => {
    for (;;) {
      const next = workers.reduce((first, worker) => (worker.stepEndsAt < first.stepEndsAt ? worker : first));
      if (next.stepEndsAt >= time) return;
      now = next.stepEndsAt;
      deliverEvents();
      next.endStep();
      dispatchDue();
    }
  };

  const send = (request: ReplayRequest, { router, queue, targets }: (typeof gateways)[number]): void => {
    const prompt = promptOfTokens(request.tokens);
    const dispatch = (): void => {
      const decision = router.decide(targets, prompt);
      const booking = router.book(decision, prompt);
      const computed = prompt.tokenCount - decision.overlapTokens;
      const prefilled = (): void => {
        booking.prefilled();
        ticket.started();
      };
      const release = (): void => {
        booking.release();
        ticket.end(computed + request.maxTokens);
      };
      workers[decision.target.column]!.accept(request, { prefilled, release }, now);
      ticket.sent(decision.target, computed);
    };
    const ticket: Ticket<Target> = queue.enter({
      flow: DEFAULT_FLOW,
      lane: "",
      tokens: prompt.tokenCount - router.longestCached(prompt),
      bytes: 0,
      outputTokens: 0,
      isBegun: false,
      candidates: () =>
        targets.map((worker) => ({ worker, capacity: workers[worker.column]!.capacity, requests: worker.requests })),
      onTurn: () => due.push(dispatch),
      onRefusal: () => {},
    });
  };

  let turn = 0;
  for (const request of requests) {
    stepUntil(request.atMs);
    now = request.atMs;
    deliverEvents();
    send(request, gateways[turn++ % (gateways.length - (mesh.idleGateways ?? 0))]!);
    dispatchDue();
  }
  stepUntil(Number.POSITIVE_INFINITY);
  return { workers: workers.map(({ totals }) => totals), firstTokenMs };
}
