import { type AwakeTimer, setAwakeTimeout } from "../common/awake-timer.js";

/** Calls back once nothing has held it for `ms`. */
export class IdleTimer {
  #holds = 0;
  #isCleared = false;
  /** Absent once it has run out during a hold. */
  #timer: AwakeTimer | undefined;

  constructor(
    private readonly onIdle: () => void,
    private readonly ms: number,
  ) {
    this.#restart();
  }

  /** False once it is cleared. */
  get isIdle(): boolean {
    return this.#holds === 0 && !this.#isCleared;
  }

  hold(): void {
    this.#holds++;
  }

  release(): void {
    this.#holds--;
    if (this.isIdle) this.#restart();
  }

  clear(): void {
    this.#isCleared = true;
    this.#timer?.clear();
  }

  #restart(): void {
    this.#timer?.refresh();
    this.#timer ??= setAwakeTimeout(() => {
      this.#timer = undefined;
      if (this.#holds === 0) this.onIdle();
    }, this.ms);
  }
}
