import type { AccessView, DashboardState, MeshView, UsageView } from "../dashboard-state.js";
import { call, Refusal } from "./api.js";

const INTERVAL_MS = 2000;
const TIMEOUT_MS = 8000;

export interface PollListener {
  onState(state: DashboardState, mesh: MeshView, usage: UsageView): void;
  /** The gateway wants a key, or another key. */
  onLocked(refusal: Refusal): void;
  onOutage(error: unknown): void;
}

/** Asks for the gateway's state, one round at a time, and only while the tab can be seen. */
export class Poller {
  /** Then it only asks whether a key is still needed. */
  #isLocked = false;
  #timer: number | undefined;
  #round: AbortController | undefined;

  constructor(private readonly listener: PollListener) {
    document.addEventListener("visibilitychange", () => void this.#poll());
  }

  /** Asks at once, with the key that is set now. */
  start(): void {
    this.#isLocked = false;
    void this.#poll();
  }

  async #poll(): Promise<void> {
    clearTimeout(this.#timer);
    this.#round?.abort();
    if (document.hidden) return;
    const round = new AbortController();
    this.#round = round;
    const signal = AbortSignal.any([round.signal, AbortSignal.timeout(TIMEOUT_MS)]);
    const get = async <Body>(path: string): Promise<Body> => (await call(path, signal)).json();
    try {
      if (this.#isLocked) this.#isLocked = !(await get<AccessView>("v1/dashboard/access")).granted;
      if (!this.#isLocked) {
        const state = await get<DashboardState>("v1/dashboard");
        this.listener.onState(state, ...(await Promise.all([get<MeshView>("v1/mesh"), get<UsageView>("v1/usage")])));
      }
    } catch (error) {
      if (!round.signal.aborted && !this.#isLocked) this.#report(error);
    }
    if (!round.signal.aborted) this.#timer = setTimeout(() => void this.#poll(), INTERVAL_MS);
  }

  #report(error: unknown): void {
    if (error instanceof Refusal && (error.status === 401 || error.status === 403)) {
      this.#isLocked = true;
      this.listener.onLocked(error);
    } else this.listener.onOutage(error);
  }
}
