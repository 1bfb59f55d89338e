/** What a worker has done since it started. */
export interface WorkerTotals {
  /** Requests that have had their first token. */
  prompts: number;
  /** The time for which some prompt has been waiting there, or being computed there. */
  promptBusyMs: number;
  /** Tokens after an answer's first, and the sum of the waits for them. */
  interTokens: number;
  interTokenMs: number;
}

/** Of one engine: a worker, or a rank of one. */
export interface WorkerReport {
  id: string;
  running: number;
  waiting: number;
  /** How many requests it can run at once. 0 if it does not say. */
  slots: number;
  /** The share of its KV cache that running requests hold. */
  cacheUse: number;
  totals?: WorkerTotals | undefined;
}

/** Of one model. */
export interface GatewayReport {
  id: string;
  queued: number;
  /** Since it started: first tokens, those over their target, and answers whose mean inter-token time was over its own. */
  totals?: { requests: number; late: number; slow: number } | undefined;
}

/** A service at one moment. */
export interface Observation {
  atMs: number;
  /** The replicas that are asked for. */
  count: number;
  /** Those that take requests. */
  ready: number;
  workers: readonly WorkerReport[];
  gateways: readonly GatewayReport[];
}

export interface Targets {
  firstTokenMs?: number | undefined;
  interTokenMs?: number | undefined;
}

/** Turns servers' totals into what each has added since its last report. */
export class Increments<Totals extends Record<keyof Totals, number>> {
  #last = new Map<string, Totals | undefined>();

  /** Leaves out a server that is new, has no totals, or has begun to count again. */
  of(reports: readonly { id: string; totals?: Totals | undefined }[]): Map<string, Totals> {
    const increments = new Map<string, Totals>();
    for (const { id, totals } of reports) {
      const last = this.#last.get(id);
      if (!totals || !last) continue;
      const increment = { ...totals };
      for (const key in totals) increment[key] = (totals[key] - last[key]) as Totals[typeof key];
      if (Object.values<number>(increment).every((value) => value >= 0)) increments.set(id, increment);
    }
    this.#last = new Map(reports.map(({ id, totals }) => [id, totals]));
    return increments;
  }
}
