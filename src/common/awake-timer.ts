// A process that was stopped, swapped out or busy finds its timers due before it has read what its peers sent meanwhile.
// A timeout that blames someone else must therefore count only the time in which this process could have heard them.

const TICK_MS = 100;
/** A longer gap between two looks at the clock is a pause, of which only this much counts. */
const MAX_GAP_MS = 250;
const LONG_PAUSE_MS = 1000;
const WAKING_MS = 1000;

let ticker: NodeJS.Timeout | undefined;
let lastLookAt = 0;
let pausedMs = 0;
let wokeAt = Number.NEGATIVE_INFINITY;

/** Like `performance.now`, less this process's pauses. */
export function awakeNow(): number {
  const now = performance.now();
  const gapMs = ticker ? now - lastLookAt : 0;
  ticker ??= setInterval(awakeNow, TICK_MS).unref();
  pausedMs += gapMs - Math.min(Math.max(gapMs, 0), MAX_GAP_MS);
  if (gapMs > LONG_PAUSE_MS) wokeAt = now - pausedMs;
  lastLookAt = now;
  return now - pausedMs;
}

/** When a long pause ended, if one has just now. The other side may have given up on connections meanwhile. */
export function recentWaking(): number | undefined {
  return awakeNow() - wokeAt < WAKING_MS ? wokeAt : undefined;
}

export interface AwakeTimer {
  /** Starts the wait again. It costs no system timer, so it may be called for every message. */
  refresh(): void;
  clear(): void;
}

/** Calls back once, after `ms` of `awakeNow`. */
export function setAwakeTimeout(callback: () => void, ms: number): AwakeTimer {
  let dueAt = awakeNow() + ms;
  const check = (): void => {
    const leftMs = dueAt - awakeNow();
    if (leftMs > 0) timer = setTimeout(check, Math.ceil(leftMs));
    else callback();
  };
  let timer = setTimeout(check, ms);
  return {
    refresh() {
      dueAt = awakeNow() + ms;
    },
    clear: () => clearTimeout(timer),
  };
}
