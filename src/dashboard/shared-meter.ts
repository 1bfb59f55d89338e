import type { Siblings, Topic } from "../common/siblings.js";
import { sumBy } from "../common/sum-by.js";
import type { Monitor } from "../gateway/monitor.js";
import type { Meter } from "./activity.js";
import { IDLE, minus, plus, type Reading, readingOf } from "./tally.js";

/**
 * Adds the work of a gateway's further processes to that of its first, which outlives them all. Each reports what it
 * has done since its last report, so a crash or a late answer loses only that much.
 */
export class SharedMeter implements Meter {
  readonly #reports: Topic<null, Reading>;
  #reported = IDLE.tally;
  #others = IDLE;

  constructor(
    private readonly monitor: Pick<Monitor, "byModel" | "refusals">,
    private readonly siblings: Siblings,
  ) {
    this.#reports = siblings.join("report work", () => this.#report());
  }

  /** This process's work until now, and the others' until the last `refresh`. */
  read(): Reading {
    const { tally, queued } = readingOf(this.monitor);
    return { tally: plus(tally, this.#others.tally), queued: queued + this.#others.queued };
  }

  async refresh(): Promise<void> {
    if (this.siblings.index > 0) return;
    const reports = await this.#reports.ask(null);
    this.#others = {
      tally: reports.map(({ tally }) => tally).reduce(plus, this.#others.tally),
      queued: sumBy(reports, ({ queued }) => queued),
    };
  }

  #report(): Reading {
    const { tally, queued } = readingOf(this.monitor);
    const news = minus(tally, this.#reported);
    this.#reported = tally;
    return { tally: news, queued };
  }
}
