import { awakeNow } from "../../common/awake-timer.js";
import { MovingRatio } from "../../common/moving-ratio.js";
import { Code, StatorError } from "../../common/stator-error.js";
import { ModelInput } from "../../gen/stator/v1/model_card_pb.js";
import { Role } from "../../gen/stator/v1/register_pb.js";
import type { Peer, SetAside } from "../../mesh/peer.js";
import type { ModelCatalog } from "../../router/model-catalog.js";
import type { WorkerPool } from "../../router/worker-pool.js";
import { logUnexpected } from "../../telemetry/unexpected.js";
import type { Monitor } from "../monitor.js";
import { ABANDONED, type ProbeResult, probe } from "./probe.js";
import { type Report, Vitals, type Watched } from "./vitals.js";

export const DEFAULT_STALL_TIMEOUT_MS = 10_000;
const TICK_MS = 500;
/** Between the probes of a worker that is set aside. */
const PROBE_INTERVAL_MS = 2000;
/** Between the probes of a worker that only seemed to be failing or slow. */
const SUSPICION_INTERVAL_MS = 10_000;

/** A silent worker is given this many times what its longest prompt should take, up to a limit. */
const PREFILL_MARGIN = 4;
const MAX_PREFILL_MS = 600_000;
/** Until a prefill has been timed: that of a large model on a CPU. */
const ASSUMED_PREFILL_MS_PER_TOKEN = 20;
/** A request that silenced one worker may only be slow everywhere, so the next gets this many times as long. */
const PATIENCE_PER_STALL = 4;
/** Nothing is gained by leaving the last worker early. */
const LAST_WORKER_PATIENCE = 6;
/** A worker that has been set aside as hung for this long loses even the requests that have nowhere to go. */
const HOPELESS_MS = 300_000;

const FAILURES_TO_PROBE = 3;
/** A probe may be no valid question for a worker that takes text, so real requests try it again after this long. */
const TEXT_RETRIAL_MS = 60_000;

const SLOW_RATIO = 5;
/** Below this a difference is noise, whatever its ratio. */
const SLOW_MARGIN_MS = 200;
/** One slow probe may have waited behind a long prompt. */
const SLOW_PROBES = 3;

/** A request was taken off a worker that has hung. */
export class WorkerHung extends StatorError {}

interface Patient {
  worker: Peer;
  vitals: Vitals;
  storedEvents: number;
  /** The probe that is under way, and from when it is known to be slow. */
  probing: { call: AbortController; slowAt: number } | undefined;
  probedAt: number;
  slowProbes: number;
}

/**
 * Finds workers that hang, fail everything or crawl while their health says that all is well.
 * docs/reference/operations/failures.md has the rules.
 */
export class Watchdog {
  /** Called at each tick for a worker that has been hung for minutes, for whoever can restart it. */
  onHopeless: ((worker: Peer) => void) | undefined;
  /** The workers that have been sent a request. */
  readonly #patients = new Map<Peer, Patient>();
  readonly #prefillPaces = new WeakMap<WorkerPool, MovingRatio>();
  #ticker: NodeJS.Timeout | undefined;
  #tickedAt = 0;

  constructor(
    private readonly catalog: ModelCatalog,
    private readonly monitor: Monitor,
    private readonly stallTimeoutMs: number = DEFAULT_STALL_TIMEOUT_MS,
  ) {}

  watch(pool: WorkerPool, worker: Peer, request: Watched): Report {
    return this.#patient(pool, worker).vitals.watch(request);
  }

  #patient(pool: WorkerPool, worker: Peer): Patient {
    let patient = this.#patients.get(worker);
    if (patient) return patient;
    if (!this.#prefillPaces.has(pool)) this.#prefillPaces.set(pool, new MovingRatio());
    const vitals = new Vitals(this.#prefillPaces.get(pool)!);
    patient = { worker, vitals, storedEvents: 0, probing: undefined, probedAt: -Infinity, slowProbes: 0 };
    this.#patients.set(worker, patient);
    if (!this.#ticker) this.#tickedAt = awakeNow();
    this.#ticker ??= setInterval(() => this.#tick(), TICK_MS).unref();
    return patient;
  }

  #tick(): void {
    const elapsedMs = awakeNow() - this.#tickedAt;
    this.#tickedAt += elapsedMs;
    const gone = new Set(this.#patients.keys());
    for (const pool of this.catalog.pools) {
      for (const worker of pool.members) gone.delete(worker);
      // A processor's answers are as good as the workers behind it, which it watches itself.
      if (pool.card.resumable) continue;
      // One that is set aside must be probed, even if it has left the pool and come back since.
      for (const worker of pool.members) if (worker.setAside) this.#patient(pool, worker);
      const patients = pool.members.flatMap((worker) => this.#patients.get(worker) ?? []);
      const typical = this.#typical(pool);
      for (const patient of patients) {
        const { storedEvents } = pool.targetOf(patient.worker);
        patient.vitals.tick(elapsedMs, storedEvents !== patient.storedEvents, this.stallTimeoutMs / 2);
        patient.storedEvents = storedEvents;
        if (patient.worker.state === "ready") this.#examine(pool, patient, typical);
        else patient.vitals.breakSilence();
      }
    }
    for (const worker of gone) this.#patients.delete(worker);
    if (this.#patients.size > 0) return;
    clearInterval(this.#ticker);
    this.#ticker = undefined;
  }

  /** The worker in service whose pace is the median, or the quicker of two. */
  #typical(pool: WorkerPool): Patient | undefined {
    const timed = pool.ready
      .flatMap((worker) => this.#patients.get(worker) ?? [])
      .filter(({ worker, vitals }) => !worker.setAside && vitals.pace.value !== undefined)
      .sort((a, b) => a.vitals.pace.value! - b.vitals.pace.value!);
    return timed[(timed.length - 1) >> 1];
  }

  #examine(pool: WorkerPool, patient: Patient, typical: Patient | undefined): void {
    const { worker, vitals } = patient;
    const { silentMs, failures, pace } = vitals;
    // A proxy answers pings by itself, so a frozen worker behind one shows only to a call.
    if (silentMs > TICK_MS && vitals.requests.length > 0) worker.confirmAlive().catch(() => {});
    if (worker.setAside?.reason !== "hung" && silentMs > this.#silenceLimit(pool, patient))
      this.#setAside(patient, "hung", `it gave no output for ${Math.round(silentMs / 1000)} s`);
    if (worker.setAside?.reason === "hung") {
      // Again at each tick, since there may have been no worker to move to before.
      const reason = new WorkerHung(Code.Unavailable, `${worker.id} has hung: ${worker.setAside.cause}`);
      const isHopeless = awakeNow() - worker.setAside.at > HOPELESS_MS;
      for (const request of vitals.requests) if (isHopeless || request.canMove?.()) request.cancel?.(reason);
      if (isHopeless) this.onHopeless?.(worker);
    }

    if (patient.probing) {
      // In a slow worker's queue a probe can wait for minutes. On a silent worker it stays, to tell a hang.
      const isWorking = !worker.setAside && silentMs < this.stallTimeoutMs / 2;
      if (isWorking && awakeNow() > patient.probing.slowAt) patient.probing.call.abort(ABANDONED);
      return;
    }
    const sinceProbeMs = awakeNow() - patient.probedAt;
    const seemsSlow = typical && pace.value! > SLOW_RATIO * typical.vitals.pace.value!;
    const isSuspect = (failures >= FAILURES_TO_PROBE || seemsSlow) && sinceProbeMs > SUSPICION_INTERVAL_MS;
    const isDue = (worker.setAside || silentMs > this.stallTimeoutMs / 2) && sinceProbeMs > PROBE_INTERVAL_MS;
    if (!isSuspect && !isDue && patient.slowProbes === 0) return;
    const comparedWith =
      seemsSlow || patient.slowProbes > 0 || worker.setAside?.reason === "slow" ? typical : undefined;
    this.#probe(pool, patient, comparedWith).catch((error) => logUnexpected(this.monitor.logger, error));
  }

  #expectedPrefillMs(pool: WorkerPool, promptTokens: number): number {
    return promptTokens * (this.#prefillPaces.get(pool)?.value ?? ASSUMED_PREFILL_MS_PER_TOKEN);
  }

  #silenceLimit(pool: WorkerPool, { worker, vitals: { excuse } }: Patient): number {
    const prefillMs = Math.min(PREFILL_MARGIN * this.#expectedPrefillMs(pool, excuse.promptTokens), MAX_PREFILL_MS);
    const limitMs = (this.stallTimeoutMs + prefillMs) * PATIENCE_PER_STALL ** excuse.stalls;
    return this.#isLast(worker) ? LAST_WORKER_PATIENCE * limitMs : limitMs;
  }

  #isLast(worker: Peer): boolean {
    const { role, card } = worker.instance;
    const pools = this.catalog.pools.filter((pool) => pool.card.name === card!.name && !pool.card.resumable);
    return role !== Role.PREFILL && pools.every(({ ready }) => ready.every((other) => other === worker));
  }

  async #probe(pool: WorkerPool, patient: Patient, typical: Patient | undefined): Promise<void> {
    const startedAt = awakeNow();
    const probing = { call: new AbortController(), slowAt: Infinity };
    patient.probing = probing;
    // A probe shares its steps with the prompts that are being computed, or waits behind them.
    const excusedMs = patient.worker.setAside ? 0 : this.#expectedPrefillMs(pool, patient.vitals.longestWaitingPrompt);
    // A reference that has yet to answer is no quicker.
    let reference: ProbeResult | undefined;
    if (typical && typical !== patient) {
      void probe(typical.worker, typical.vitals).then((other) => {
        if (other.outcome !== "passed") return;
        reference = other;
        probing.slowAt = startedAt + Math.max(slowLimitMs(other, excusedMs), this.stallTimeoutMs / 2);
      });
    }
    const result = await probe(patient.worker, patient.vitals, probing.call);
    patient.probing = undefined;
    patient.probedAt = awakeNow();
    if (patient.worker.state === "ready") this.#judge(patient, result, reference, excusedMs);
  }

  #judge(patient: Patient, result: ProbeResult, reference: ProbeResult | undefined, excusedMs: number): void {
    const { outcome, durationMs, cause } = result;
    const { worker, vitals } = patient;
    const { setAside } = worker;
    const takesText = worker.instance.card!.input === ModelInput.TEXT;
    const isSlow =
      outcome === "abandoned" || (outcome === "passed" && reference && durationMs > slowLimitMs(reference, excusedMs));
    patient.slowProbes = isSlow && !setAside ? patient.slowProbes + 1 : 0;
    if (outcome === "failed" || outcome === "late") {
      const isFailing = vitals.failures >= FAILURES_TO_PROBE && !(takesText && this.#isLast(worker));
      const mayBeWell = takesText && (outcome === "failed" || setAside?.reason === "failing");
      if (setAside && mayBeWell && awakeNow() - setAside.at > TEXT_RETRIAL_MS) {
        this.#restore(patient);
      } else if (isFailing && setAside?.reason !== "failing") {
        this.#setAside(patient, "failing", `it failed ${vitals.failures} requests in a row, and a probe: ${cause}`);
      }
    } else if (patient.slowProbes >= SLOW_PROBES) {
      const times = `${Math.round(durationMs)} ms, against ${Math.round(reference!.durationMs)} ms on a worker like it`;
      this.#setAside(patient, "slow", `a probe took ${outcome === "abandoned" ? "over " : ""}${times}`);
      const reason = new StatorError(Code.Unavailable, `${worker.id} is slow`);
      for (const request of vitals.requests) if (request.canMove?.()) request.cancel?.(reason);
    } else if (outcome === "passed" && setAside && !isSlow) {
      this.#restore(patient);
    }
  }

  #setAside(patient: Patient, reason: SetAside["reason"], cause: string): void {
    const { worker } = patient;
    patient.slowProbes = 0;
    this.monitor.logger.warn({ address: worker.instance.address, reason, cause }, `${worker.id} is set aside`);
    this.monitor.statsOf(worker.instance.card!.name).setAsides++;
    worker.setAside = { reason, cause, at: awakeNow() };
  }

  #restore({ worker, vitals }: Patient): void {
    this.monitor.logger.info({ address: worker.instance.address }, `${worker.id} is back in service`);
    vitals.breakSilence();
    vitals.failures = 0;
    worker.setAside = undefined;
  }
}

function slowLimitMs(reference: ProbeResult, excusedMs: number): number {
  return excusedMs + Math.max(SLOW_RATIO * reference.durationMs, SLOW_MARGIN_MS);
}
