import { pause } from "../../src/common/abort.js";
import { messageOf } from "../../src/common/stator-error.js";
import { GatewayClient, type Output } from "../../src/index.js";
import { until } from "./until.js";
import { type Case, findMistake } from "./workload.js";

const TICK_MS = 20;
const MAX_OPEN = 600;
/** Longer than any wait that the mesh allows itself. */
const STUCK_AFTER_MS = 90_000;

interface OpenRequest {
  worker?: string;
  tokensLeft: number;
  /** When it was sent, or last got an output. */
  heardAt: number;
}

/** An answer that had begun at `from`, a worker's id or a gateway's address, and went on elsewhere. */
export interface Move {
  request: string;
  from: string;
}

/** Sends requests through the library's client, checks each answer, and notes which of them moved. */
export class Load {
  sent = 0;
  correct = 0;
  tokens = 0;
  longestSilenceMs = 0;
  readonly problems: { kind: "failed" | "stuck" | "wrong"; detail: string }[] = [];
  readonly moves: Move[] = [];
  readonly #open = new Map<string, OpenRequest>();
  readonly #client: GatewayClient;
  #stopped = false;

  constructor(
    gateways: string[],
    private readonly total: number,
    private readonly caseAt: (index: number) => Promise<Case>,
  ) {
    const ignore = (): void => {};
    const info = ({ requestId, gateway }: Record<string, unknown>): void => {
      if (gateway) this.moves.push({ request: String(requestId), from: String(gateway) });
    };
    this.#client = new GatewayClient(gateways, { logger: { debug: ignore, info, warn: ignore, error: ignore } });
  }

  /** Spreads the unsent requests over `secondsLeft()`, so that they last as long as the faults, however slow those are. */
  async run(secondsLeft: () => number): Promise<void> {
    const answers: Promise<void>[] = [];
    for (let due = 0, last = performance.now(); this.sent < this.total && !this.#stopped; await pause(TICK_MS)) {
      const elapsed = (performance.now() - last) / 1000;
      last += elapsed * 1000;
      due = Math.min(due + (elapsed * (this.total - this.sent)) / Math.max(secondsLeft(), elapsed), MAX_OPEN);
      for (; due >= 1 && this.sent < this.total && this.#open.size < MAX_OPEN; due--) {
        answers.push(this.#ask(await this.caseAt(this.sent++)));
      }
    }
    await Promise.all(answers);
    this.#client.close();
  }

  /** Sends no more. */
  stop(): void {
    this.#stopped = true;
  }

  /** The requests that a worker is answering, and that have at least `tokensLeft` to go. */
  runningOn(worker: string, tokensLeft = 1): string[] {
    return [...this.#open]
      .filter(([, open]) => open.worker === worker && open.tokensLeft >= tokensLeft)
      .map(([id]) => id);
  }

  /** Waits until no answer is still held up, so that one fault's failovers are not counted as the next one's. */
  flowing(): Promise<void> {
    const now = performance.now();
    return until("every answer to go on", () => [...this.#open.values()].every(({ heardAt }) => heardAt > now));
  }

  async #ask(request: Case): Promise<void> {
    const id = request.start.requestId;
    const open: OpenRequest = { tokensLeft: request.expected.tokens.length, heardAt: performance.now() };
    this.#open.set(id, open);
    const signal = AbortSignal.timeout(STUCK_AFTER_MS);
    const outputs: Output[] = [];
    try {
      for await (const output of this.#client.generate(request.start, { signal })) {
        this.longestSilenceMs = Math.max(this.longestSilenceMs, performance.now() - open.heardAt);
        open.heardAt = performance.now();
        if (output.route && open.worker) this.moves.push({ request: id, from: open.worker });
        open.worker = output.route?.workerId ?? open.worker;
        open.tokensLeft -= output.tokenIds.length;
        this.tokens += output.tokenIds.length;
        outputs.push(output);
      }
      const mistake = findMistake(request, outputs);
      if (mistake) this.problems.push({ kind: "wrong", detail: `${id} ${mistake}` });
      else this.correct++;
    } catch (error) {
      this.problems.push({ kind: signal.aborted ? "stuck" : "failed", detail: `${id}: ${messageOf(error)}` });
    } finally {
      this.#open.delete(id);
    }
  }
}
