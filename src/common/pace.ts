import { setImmediate as nextTurn } from "node:timers/promises";

/** In estimated microseconds. One turn of the event loop starts this much new work, and as much that has waited. */
const WORK_PER_TURN = 15_000;
/** Past this the work is done at once, which slows whoever sends it. */
const MAX_WAITING = 20_000;

const waiting = new Set<{ work: number; resume(): void }>();
let spent = 0;
let isCounting = false;

/**
 * Await it before work on the event loop that a client can make long, or ask for many times at once. `work` is about
 * how many microseconds it takes. It goes ahead if this turn has room, and otherwise in a later one, so that streams
 * are served in between.
 */
export function pace(work: number): Promise<void> | undefined {
  if (!isCounting) void countTurns();
  if (spent + work > WORK_PER_TURN && waiting.size < MAX_WAITING)
    return new Promise((resume) => waiting.add({ work, resume }));
  spent += work;
  return undefined;
}

async function countTurns(): Promise<void> {
  isCounting = true;
  do {
    await nextTurn();
    spent = 0;
    let resumed = 0;
    for (const job of waiting) {
      if (resumed > 0 && resumed + job.work > WORK_PER_TURN) break;
      resumed += job.work;
      waiting.delete(job);
      job.resume();
    }
  } while (waiting.size > 0);
  isCounting = false;
}
