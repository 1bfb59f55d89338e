import { cpus, loadavg } from "node:os";
import { type AwakeTimer, awakeNow, setAwakeTimeout } from "../common/awake-timer.js";

export const HEARTBEAT_MS = 1000;
const SERVING_SILENCE_MS = 20_000;
/** For a child that is loading, which has long steps that cannot be interrupted, and for the busiest host. */
const MAX_SILENCE_MS = 600_000;

/** Tells when a child's heartbeats have stopped. Time in which this process was paused too does not count. */
export class Heartbeat {
  #heardAt = awakeNow();
  #isServing = false;
  #timer: AwakeTimer = setAwakeTimeout(() => this.#check(), SERVING_SILENCE_MS);

  constructor(
    private readonly onFrozen: (silenceMs: number) => void,
    private readonly loadPerCore = (): number => loadavg()[0]! / Math.max(cpus().length, 1),
  ) {}

  heard(): void {
    this.#heardAt = awakeNow();
  }

  /** The child has loaded, so a shorter silence is enough from now on. */
  serving(): void {
    this.#isServing = true;
    this.heard();
  }

  stop(): void {
    this.#timer.clear();
  }

  #check(): void {
    const silenceMs = awakeNow() - this.#heardAt;
    // With five tasks for each core, a healthy child takes five times as long over anything.
    const allowedMs = this.#isServing ? SERVING_SILENCE_MS * Math.max(this.loadPerCore(), 1) : Infinity;
    if (silenceMs >= Math.min(allowedMs, MAX_SILENCE_MS)) this.onFrozen(silenceMs);
    else this.#timer = setAwakeTimeout(() => this.#check(), Math.max(SERVING_SILENCE_MS - silenceMs, HEARTBEAT_MS));
  }
}
