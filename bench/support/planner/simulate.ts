import { randomFrom } from "../../../src/load/random.js";
import type { GatewayReport } from "../../../src/planner/sizing/observation.js";
import { Sizer } from "../../../src/planner/sizing/sizer.js";
import { type Job, type JobListener, type SimEngine, SimWorker } from "./sim-worker.js";
import { type Arrival, HOUR_MS } from "./workloads.js";

const PLAN_EVERY_MS = 2000;
/** How soon the gateway's queue, and a decode worker, learn of a change. */
const NOTICE_MS = 25;
const MAX_REPLICAS = 96;
/** Enough of one service that only the other can be short. */
const AMPLE = 24;

export interface Setting {
  engine: SimEngine;
  /** Each start takes from 0.75 to 1.25 times this. */
  startUpMs: number;
  firstTokenMs: number;
  /** For the mean over an answer. */
  interTokenMs: number;
}

export interface Change {
  atMs: number;
  service: number;
  from: number;
  count: number;
  reason: string;
}

export interface Outcome {
  /** The share of requests that met both targets. */
  met: number;
  /** From when a worker is asked for until it has drained. */
  workerHours: number;
  changes: Change[];
}

class SimService {
  /** Oldest first, with those that are starting. */
  readonly workers: SimWorker[] = [];
  draining: SimWorker[] = [];

  constructor(
    count: number,
    readonly sizer: Sizer | undefined,
    private readonly start: (nowMs?: number) => SimWorker,
  ) {
    while (this.workers.length < count) this.workers.push(start());
  }

  scale(count: number, nowMs: number): void {
    this.draining.push(...this.workers.splice(count));
    while (this.workers.length < count) this.workers.push(this.start(nowMs));
  }

  advance(nowMs: number): void {
    for (const worker of this.workers) worker.advance(nowMs);
    if (this.draining.length === 0) return;
    for (const worker of this.draining) worker.advance(nowMs);
    this.draining = this.draining.filter(({ requests }) => requests > 0);
  }

  /** By the router's costs for load and for the delay of prompts, among workers that a gateway would not call busy. */
  pick({ promptTokens }: Arrival, nowMs: number, { slots, chunkTokens }: SimEngine): SimWorker | undefined {
    let [best, least]: [SimWorker | undefined, number] = [undefined, Infinity];
    for (const worker of this.workers) {
      if (worker.readyAtMs > nowMs) continue;
      if (worker.requests >= slots && worker.prompts.length + worker.expected >= Math.max(2, slots / 8)) continue;
      let [queued, ahead] = [0, 0];
      for (const job of worker.prompts) {
        queued += job.remaining;
        if (job.promptTokens <= 2 * promptTokens && job.decoder !== worker) ahead += job.promptTokens;
      }
      const cost = worker.bookedTokens + queued + 32 * Math.min(queued, promptTokens * worker.prompts.length);
      if (ahead < 2 * chunkTokens && cost < least) [best, least] = [worker, cost];
    }
    return best;
  }
}

/**
 * Runs requests through a gateway's queue and simulated workers. `counts` is the first size of each service: one, or
 * decode and then prefill. A mesh that is not planned gives up once over 1% of all requests have missed.
 */
export function simulate(
  arrivals: readonly Arrival[],
  setting: Setting,
  counts: number[],
  isPlanned: boolean,
): Outcome {
  const { engine, firstTokenMs, interTokenMs } = setting;
  const gateway: GatewayReport = { id: "gateway", queued: 0, totals: { requests: 0, late: 0, slow: 0 } };
  const totals = gateway.totals!;
  const prefilled: Job[] = [];
  const changes: Change[] = [];
  let [arrived, sent, ended, missed, started, workerMs] = [0, 0, 0, 0, 0, 0];
  const isLate = (job: Job): boolean => job.firstTokenAtMs - job.atMs > firstTokenMs;
  const listener: JobListener = {
    onPrefilled: (job) => prefilled.push(job),
    onFirstToken(job) {
      totals.requests++;
      if (isLate(job)) totals.late++;
    },
    onEnd(job, atMs) {
      const isSlow = atMs - job.firstTokenAtMs > interTokenMs * (job.outputTokens - 1);
      ended++;
      if (isSlow) totals.slow++;
      if (isSlow || isLate(job)) missed++;
    },
  };
  const random = randomFrom("start-up");
  const start = (nowMs = -Infinity): SimWorker =>
    new SimWorker(`${started++}`, nowMs + setting.startUpMs * (0.75 + random() / 2), engine, listener);
  const limits = { minReplicas: 1, maxReplicas: MAX_REPLICAS, firstTokenMs, interTokenMs, isSplit: counts.length > 1 };
  const services = counts.map((count) => new SimService(count, isPlanned ? new Sizer(limits) : undefined, start));

  function send({ atMs, promptTokens, outputTokens }: Arrival, nowMs: number): boolean {
    const job: Job = {
      atMs,
      promptTokens,
      outputTokens,
      remaining: promptTokens,
      inStep: 0,
      isAdmitted: false,
      firstTokenAtMs: 0,
      lastStep: 0,
      decoder: undefined,
    };
    const workers = services.map((service) => service.pick(job, nowMs, engine));
    if (workers.includes(undefined)) return false;
    for (const worker of workers) worker!.bookedTokens += promptTokens;
    if (workers.length > 1) {
      job.decoder = workers[0]!;
      job.decoder.expected++;
    }
    workers.at(-1)!.add(job, nowMs);
    return true;
  }

  function plan(nowMs: number): void {
    const gateways = [{ ...gateway, queued: arrived - sent, totals: { ...totals } }];
    for (const [index, service] of services.entries()) {
      const from = service.workers.length;
      if (arrived < arrivals.length) workerMs += (from + service.draining.length) * PLAN_EVERY_MS;
      if (!service.sizer) continue;
      const workers = service.workers.filter(({ readyAtMs }) => readyAtMs <= nowMs).map((one) => one.report(nowMs));
      const decision = service.sizer.decide({ atMs: nowMs, count: from, ready: workers.length, workers, gateways });
      if (!decision) continue;
      changes.push({ atMs: nowMs, service: index, from, ...decision });
      service.scale(decision.count, nowMs);
    }
  }

  for (let nowMs = 0, planAtMs = 0; ended < arrivals.length && (isPlanned || missed <= arrivals.length / 100); ) {
    for (const service of services) service.advance(nowMs);
    while (prefilled.length > 0) {
      const job = prefilled.shift()!;
      job.remaining = 1;
      job.decoder!.expected--;
      job.decoder!.add(job, nowMs);
    }
    while (arrived < arrivals.length && arrivals[arrived]!.atMs <= nowMs) arrived++;
    while (sent < arrived && send(arrivals[sent]!, nowMs)) sent++;
    if (nowMs === planAtMs) {
      plan(nowMs);
      planAtMs += PLAN_EVERY_MS;
    }
    const isWaiting = sent < arrived || (services.length > 1 && totals.requests < sent);
    nowMs = Math.min(planAtMs, arrivals[arrived]?.atMs ?? Infinity, isWaiting ? nowMs + NOTICE_MS : Infinity);
  }
  return { met: 1 - missed / arrivals.length, workerHours: workerMs / HOUR_MS, changes };
}

/** The fewest workers of each service with which 99% of requests meet both targets. The search starts at `guess`. */
export function smallestFixedMesh(arrivals: readonly Arrival[], setting: Setting, guess: number[]): number[] {
  const passes = (counts: number[]): boolean => simulate(arrivals, setting, counts, false).met >= 0.99;
  const least = (countsOf: (count: number) => number[], first: number): number => {
    let count = first;
    while (!passes(countsOf(count))) {
      if (++count > MAX_REPLICAS) throw new Error(`${MAX_REPLICAS} workers do not meet the targets`);
    }
    if (count === first) while (count > 1 && passes(countsOf(count - 1))) count--;
    return count;
  };
  if (guess.length === 1) return [least((count) => [count], guess[0]!)];
  const decode = least((count) => [count, AMPLE], guess[0]!);
  const prefill = least((count) => [AMPLE, count], guess[1]!);
  for (let extra = 0; ; extra++) {
    for (let more = 0; more <= extra; more++) {
      const counts = [decode + more, prefill + extra - more];
      if (passes(counts)) return counts;
    }
  }
}
