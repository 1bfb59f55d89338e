import type { DashboardState, MeshView, UsageView } from "../dashboard-state.js";
import { call } from "./api.js";

const INTERVAL_MS = 2000;
const TIMEOUT_MS = 8000;

/** Asks for the gateway's state, one round at a time, and only while the tab can be seen. */
export class Poller {
  #wanted = false;
  #timer: number | undefined;
  #round: AbortController | undefined;

  constructor(
    private readonly onState: (state: DashboardState, mesh: MeshView, usage: UsageView) => void,
    private readonly onError: (error: unknown) => void,
  ) {
    document.addEventListener("visibilitychange", () => void this.#poll());
  }

  start(): void {
    this.#wanted = true;
    void this.#poll();
  }

  stop(): void {
    this.#wanted = false;
    void this.#poll();
  }

  async #poll(): Promise<void> {
    clearTimeout(this.#timer);
    this.#round?.abort();
    if (!this.#wanted || document.hidden) return;
    const round = new AbortController();
    this.#round = round;
    const signal = AbortSignal.any([round.signal, AbortSignal.timeout(TIMEOUT_MS)]);
    try {
      const state: DashboardState = await (await call("v1/dashboard", signal)).json();
      const mesh: MeshView = await (await call("v1/mesh", signal)).json();
      const usage: UsageView = await (await call("v1/usage", signal)).json();
      this.onState(state, mesh, usage);
    } catch (error) {
      if (!round.signal.aborted) this.onError(error);
    }
    if (!round.signal.aborted) this.#timer = setTimeout(() => void this.#poll(), INTERVAL_MS);
  }
}
