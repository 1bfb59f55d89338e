import { pause, withAbortScope } from "../../common/abort.js";
import { messageOf } from "../../common/stator-error.js";
import type { Logger } from "../../telemetry/logger.js";
import { Reminder } from "../../telemetry/reminder.js";
import type { ConsulApi } from "./consul-api.js";

/** Consul's least. It ends a session after one to two times this without a renewal. */
const SESSION_TTL_MS = 10_000;
/** Consul gives a lock to no one for this long after its session ends, and a holder that cannot confirm it stops within this. */
const LOCK_DELAY_MS = 5000;
const POLL_MS = 1000;
const NEVER = new AbortController().signal;

/** A key in Consul that one process holds at a time. */
export class ConsulLock {
  #session: string | undefined;
  readonly #reminder = new Reminder();

  constructor(
    private readonly api: ConsulApi,
    private readonly key: string,
    /** For people who read the key. */
    private readonly holder: string,
    private readonly logger: Logger,
  ) {}

  /** Until `signal` aborts, runs `work` each time that the lock is won. `work` must end once its own signal aborts. */
  async whileHeld(signal: AbortSignal, work: (held: AbortSignal) => Promise<void>): Promise<void> {
    try {
      for (; !signal.aborted; await pause(POLL_MS, signal)) {
        const askedAt = performance.now();
        if ((await this.#check(signal)) !== true) continue;
        await withAbortScope(signal, (term) => {
          void this.#keep(term, askedAt);
          return work(term.signal);
        });
      }
    } finally {
      await this.#release();
    }
  }

  async #keep(term: AbortController, confirmedAt: number): Promise<void> {
    // Not an awake timer: the lock runs out while this process is paused too.
    const expireAfter = (at: number): NodeJS.Timeout =>
      setTimeout(() => term.abort(), at + LOCK_DELAY_MS - performance.now());
    const session = this.#session;
    let expiry = expireAfter(confirmedAt);
    for (await pause(POLL_MS, term.signal); !term.signal.aborted; await pause(POLL_MS, term.signal)) {
      const askedAt = performance.now();
      const isHeld = await this.#check(term.signal);
      if (isHeld === false || this.#session !== session) term.abort();
      if (!isHeld) continue;
      clearTimeout(expiry);
      expiry = expireAfter(askedAt);
    }
    clearTimeout(expiry);
  }

  /** Takes the lock if it is free, and tells whether this process has it. Undefined if Consul did not say. */
  async #check(signal: AbortSignal): Promise<boolean | undefined> {
    const { api, key, holder } = this;
    try {
      if (this.#session && !(await api.renewSession(this.#session, signal))) this.#session = undefined;
      this.#session ??= await api.createSession(holder, SESSION_TTL_MS, LOCK_DELAY_MS, signal);
      const owner = await api.sessionOfKey(key, signal);
      return owner ? owner === this.#session : await api.setKey(key, holder, { acquire: this.#session }, signal);
    } catch (error) {
      const fault = `cannot ask Consul for the lock ${key}`;
      if (!signal.aborted && this.#reminder.isDue(fault)) this.logger.warn({ cause: messageOf(error) }, fault);
      return undefined;
    }
  }

  /** A lock that is released has no delay, so the next holder starts at once. */
  async #release(): Promise<void> {
    if (!this.#session) return;
    try {
      await this.api.setKey(this.key, "", { release: this.#session }, NEVER);
      await this.api.destroySession(this.#session, NEVER);
    } catch {
      // The session runs out by itself.
    }
  }
}
