import { Roster } from "./roster.js";

const TICK_MS = 5000;
/**
 * 40 to 45 s. The first byte commits a response's status, so it waits past the 30 s in which a request may still fail
 * for want of a worker. It must come before the 60 s after which nginx and most load balancers give up.
 */
const FIRST_TICKS = 9;
/** 10 to 15 s. */
const LATER_TICKS = 3;

const watches = new Roster<SilenceWatch>();
let ticker: NodeJS.Timeout | undefined;

/** Says when a response needs a keep-alive. All share one timer, so that a token costs no more than a store. */
export class SilenceWatch {
  #ticksLeft = FIRST_TICKS;
  readonly #leave = watches.add(this);

  /** `onSilence` must not throw. */
  constructor(private readonly onSilence: () => void) {
    ticker ??= setInterval(SilenceWatch.#tick, TICK_MS).unref();
  }

  /** Something has gone to the client. */
  wrote(): void {
    this.#ticksLeft = LATER_TICKS;
  }

  stop(): void {
    this.#leave();
    if (watches.size > 0) return;
    clearInterval(ticker);
    ticker = undefined;
  }

  static #tick(): void {
    for (const watch of watches.items) {
      if (--watch.#ticksLeft > 0) continue;
      watch.wrote();
      watch.onSilence();
    }
  }
}
