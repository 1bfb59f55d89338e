import { MovingMean } from "./moving-mean.js";
import { Increments, type Observation, type Targets, type WorkerReport, type WorkerTotals } from "./observation.js";

/** Fewer tokens than this say little of a step's time. */
const LEAST_TOKENS = 8;
/** The quickest step is forgotten over about this long, as a model or a machine may change. */
const STEP_MEMORY_MS = 6 * 3_600_000;
/** Answers differ, so their mean may use only this much of the way from the quickest step to the target. */
const PACE_SHARE = 0.6;
/** Keeps a target that no count can meet from asking for workers without end. */
const LEAST_USE = 0.15;
/** In a queue, 99% of waits are within this many times the mean. */
const TAIL = Math.log(100);
/** Below this use, the queue is for another service's workers. */
const SATURATED = 0.8;
const COST_MEMORY_MS = 300_000;
/** A queue adds at most this many replicas for each that is ready, since its requests' cost is a guess. */
const MOST_FOR_QUEUE = 3;

/** For each limit, how many replicas would just carry the present load. */
export interface Needs {
  prompts: number;
  pace: number;
  slots: number;
}

export interface Demand extends Needs {
  /** What arrives beyond what is served, and the queue that it has left, in replicas. */
  backlog: number;
  queued: number;
}

/**
 * Works out how many replicas the load needs, with no profile of the engine.
 *
 * A step takes a fixed time, and more for each token in it. So a worker that spends the share `u` of its time on
 * tokens makes a token every `step / (1 - u)`. The quickest pace seen stands for `step`, the present pace then gives
 * `u`, and the sum of `u` over the workers is work that stays the same however many share it.
 */
export class DemandMeter {
  readonly #increments = new Increments<WorkerTotals>();
  readonly #recent = { prompts: new MovingMean(), pace: new MovingMean(), slots: new MovingMean() };
  readonly #queue = { length: new MovingMean(), growth: new MovingMean(), last: 0 };
  readonly #usual = { need: new MovingMean(), rate: new MovingMean(), busy: new MovingMean() };
  #stepMs = Infinity;

  constructor(private readonly targets: Targets) {}

  /** Averages over `memoryMs`, and allows `clearMs` to work off a queue. Undefined if no worker could be measured. */
  measure(observation: Observation, elapsedMs: number, memoryMs: number, clearMs: number): Demand | undefined {
    const { workers, ready } = observation;
    const increments = this.#increments.of(workers);
    const measured = workers.filter(({ id, totals }) => !totals || increments.has(id));
    if (measured.length === 0 || elapsedMs <= 0) return undefined;
    this.#learnStep(increments.values(), elapsedMs);

    const sum = { busy: 0, work: 0, slots: 0, rate: 0 };
    for (const worker of measured) {
      const done = increments.get(worker.id);
      const [work, slots] = done ? this.#decodeUse(worker, done, elapsedMs) : [0, fullnessOf(worker)];
      sum.work += work;
      sum.slots += slots;
      sum.busy += Math.min(1, (done?.promptBusyMs ?? 0) / elapsedMs);
      sum.rate += (done?.prompts ?? 0) / elapsedMs;
    }
    // A replica may have several engines. One that is silent is taken to be like the rest.
    const toReplicas = ready / workers.length;
    const usual = (mean: MovingMean, value: number): number => mean.add(value * toReplicas, elapsedMs, COST_MEMORY_MS);
    const recent = (mean: MovingMean, value: number): number => mean.add(value * toReplicas, elapsedMs, memoryMs);
    const [rate, busy] = [usual(this.#usual.rate, sum.rate), usual(this.#usual.busy, sum.busy)];
    const needs: Needs = {
      prompts: recent(this.#recent.prompts, sum.busy),
      pace: recent(this.#recent.pace, sum.work / this.#mostUse()),
      slots: recent(this.#recent.slots, sum.slots),
    };
    const usualNeed = this.#usual.need.add(Math.max(needs.prompts, needs.pace, needs.slots), elapsedMs, COST_MEMORY_MS);
    const { firstTokenMs = Infinity } = this.targets;
    // Spare workers that empty a queue of prompts within the target.
    const spare = rate > 0 ? (TAIL * busy) / rate / firstTokenMs : 0;
    needs.prompts += Math.min(spare * toReplicas, needs.prompts / LEAST_USE);

    const queued = sumOf(observation.gateways, ({ queued }) => queued) + sumOf(workers, ({ waiting }) => waiting);
    const growth = this.#queue.growth.add((queued - this.#queue.last) / elapsedMs, elapsedMs, memoryMs);
    const length = Math.min(queued, this.#queue.length.add(queued, elapsedMs, memoryMs));
    this.#queue.last = queued;
    const isFull = Math.max(sum.busy, sum.slots) >= SATURATED * measured.length;
    const unserved =
      rate > 0 ? (usualNeed / rate) * (growth + length / clearMs) : (length * ready) / sumOf(workers, slotsOf);
    return { ...needs, backlog: isFull ? Math.min(Math.max(unserved, 0), MOST_FOR_QUEUE * ready) : 0, queued };
  }

  #learnStep(increments: Iterable<WorkerTotals>, elapsedMs: number): void {
    this.#stepMs *= 1 + elapsedMs / STEP_MEMORY_MS;
    for (const { interTokens, interTokenMs } of increments) {
      if (interTokens >= LEAST_TOKENS && interTokenMs > 0)
        this.#stepMs = Math.min(this.#stepMs, interTokenMs / interTokens);
    }
  }

  /** Its `u`, and that with the share of its time that the fixed part would take if every step were full. */
  #decodeUse(worker: WorkerReport, done: WorkerTotals, elapsedMs: number): [work: number, slots: number] {
    const { interTokens, interTokenMs } = done;
    if (interTokens === 0 || interTokenMs === 0) return [0, 0];
    const fixedShare = Math.min(1, (this.#stepMs * interTokens) / interTokenMs);
    const batch = interTokenMs / elapsedMs;
    const work = Math.min(1, batch) * (1 - fixedShare);
    return [work, work + fixedShare * Math.min(1, batch / slotsOf(worker))];
  }

  /** The `u` at which answers are about to miss the inter-token target. */
  #mostUse(): number {
    const { interTokenMs } = this.targets;
    if (interTokenMs === undefined || this.#stepMs === Infinity) return Infinity;
    const allowedMs = this.#stepMs + PACE_SHARE * (interTokenMs - this.#stepMs);
    return Math.max(LEAST_USE, 1 - this.#stepMs / allowedMs);
  }
}

/** How many requests like its present ones it can run at once. */
function slotsOf({ running, slots, cacheUse }: WorkerReport): number {
  return Math.min(slots || Infinity, running > 0 && cacheUse > 0 ? running / cacheUse : Infinity);
}

/** For a worker that keeps no totals. */
function fullnessOf(worker: WorkerReport): number {
  return worker.waiting > 0 ? 1 : Math.min(1, worker.running / slotsOf(worker));
}

function sumOf<Item>(items: readonly Item[], of: (item: Item) => number): number {
  return items.reduce((sum, item) => sum + of(item), 0);
}
