import { setImmediate as nextTurn } from "node:timers/promises";
import { pause } from "../common/abort.js";
import { Notifier } from "../common/notifier.js";
import { exponential, randomFrom } from "./random.js";
import type { Session } from "./workloads/workload.js";

/** In an open loop, a session past this many waits, and its wait counts as latency. */
export const MAX_OPEN_SESSIONS = 10_000;
const MAX_TIMER_MS = 2 ** 31 - 1;

export type Pacing =
  { loop: "closed"; concurrency: number } | { loop: "poisson"; rate: number; seed: number } | { loop: "trace" };

/** `dueAt` is when the session should have begun, by `performance.now()`. */
type RunSession = (session: Session, dueAt: number) => Promise<void>;

/** Begins each session when it is due, and returns when those that began have ended. */
export async function pace(
  sessions: readonly Session[],
  pacing: Pacing,
  run: RunSession,
  scope: AbortController,
): Promise<void> {
  const { signal } = scope;
  const limit = pacing.loop === "closed" ? pacing.concurrency : MAX_OPEN_SESSIONS;
  const offsets = startOffsets(sessions, pacing);
  const origin = performance.now();
  const faults: unknown[] = [];
  let open = 0;
  const ends = new Notifier();
  for (const [index, session] of sessions.entries()) {
    await ends.until(() => open < limit);
    const dueAt = offsets ? origin + offsets[index]! : performance.now();
    await sleepUntil(dueAt, signal);
    if (signal.aborted) break;
    open++;
    void run(session, dueAt)
      .catch((fault) => {
        faults.push(fault);
        scope.abort();
      })
      .finally(() => {
        open--;
        ends.notify();
      });
    // A burst of prompts to make must not keep the answers that are arriving from being timed.
    await nextTurn();
  }
  await ends.until(() => open === 0);
  if (faults.length > 0) throw faults[0];
}

/** Milliseconds from the start of the run to each session. A closed loop has no timetable. */
export function startOffsets(sessions: readonly Session[], pacing: Pacing): number[] | undefined {
  if (pacing.loop === "closed") return undefined;
  if (pacing.loop === "trace") return sessions.map(({ startMs }) => startMs ?? 0);
  const random = randomFrom(pacing.seed, "arrivals");
  let offset = 0;
  return sessions.map((_, index) => {
    if (index > 0) offset += exponential(1000 / pacing.rate, random);
    return offset;
  });
}

/** Timers can fire a little early. */
export async function sleepUntil(time: number, signal: AbortSignal): Promise<void> {
  while (!signal.aborted && performance.now() < time) {
    await pause(Math.min(Math.ceil(time - performance.now()), MAX_TIMER_MS), signal);
  }
}
