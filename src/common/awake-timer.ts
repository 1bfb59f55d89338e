// A process that was stopped, swapped out or busy finds its timers due before it has read what its peers sent meanwhile.
// A timeout that blames someone else must therefore count only the time in which this process could have heard them.

const TICK_MS = 100;
/** A longer gap between two looks at the clock is a pause, of which only this much counts. */
const MAX_GAP_MS = 250;

let ticker: NodeJS.Timeout | undefined;
let lastLookAt = 0;
let pausedMs = 0;

/** Like `performance.now`, less this process's pauses. */
export function awakeNow(): number {
  const now = performance.now();
  if (ticker) pausedMs += Math.max(now - lastLookAt - MAX_GAP_MS, 0);
  else ticker = setInterval(awakeNow, TICK_MS).unref();
  lastLookAt = now;
  return now - pausedMs;
}

/** How long this process has been paused in all, since its first look at `awakeNow`. */
export function totalPausedMs(): number {
  awakeNow();
  return pausedMs;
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
