import { BusyClock } from "./busy-clock.js";
import { Distribution } from "./distribution.js";
import { type Labels, labelled, type Metric } from "./metrics.js";
import { OUTCOMES, type Outcome } from "./outcome.js";
import { TailCounts } from "./tail-counts.js";

/** What one server has done for one model since it started. */
export class RequestStats {
  readonly outcomes = Object.fromEntries(OUTCOMES.map((outcome) => [outcome, 0])) as Record<Outcome, number>;
  readonly firstToken = new Distribution();
  readonly interToken = new Distribution();
  readonly duration = new Distribution();
  promptTokens = 0;
  cachedTokens = 0;
  outputTokens = 0;
  embeddedInputs = 0;
  audioSeconds = 0;
  failovers = 0;
  losses = 0;
  setAsides = 0;
  /** In a gateway's queue now. */
  queued = 0;
  readonly queueWait = new Distribution();
  /** For a planner: each request's first token, and its mean time between tokens. */
  readonly firstTokenTail = new TailCounts();
  readonly paceTail = new TailCounts();
  /** Runs while a worker has a prompt to compute. */
  readonly promptBusy = new BusyClock();

  /** What a planner reads of a worker. */
  get totals(): Record<string, number> {
    return {
      prompts: this.firstTokenTail.total,
      promptBusyMs: this.promptBusy.ms,
      interTokens: this.interToken.counts.reduce((sum, count) => sum + count),
      interTokenMs: this.interToken.sum * 1000,
    };
  }
}

/** Times one request into its model's stats. */
export class RequestTimer {
  readonly #startedAt = performance.now();
  #lastOutputAt = 0;
  #firstOutputTokens = 0;
  #hasPrompt = false;
  firstTokenMs: number | undefined;
  promptTokens = 0;
  cachedTokens = 0;
  outputTokens = 0;
  /** For a request that was embedded or reranked. */
  inputs: number | undefined;
  /** For a recording: how much of it has been transcribed. */
  audioMs: number | undefined;

  /** `stats` may be replaced until the first output, once the model is known. */
  constructor(public stats: RequestStats) {}

  /** On a worker that computes the request's prompt itself. */
  beginPrompt(): void {
    this.#hasPrompt = true;
    this.stats.promptBusy.begin();
  }

  /** Tokens that come together share the wait for them. */
  output(tokenCount: number, cachedTokens = 0): void {
    const { stats } = this;
    const now = performance.now();
    if (this.firstTokenMs === undefined) {
      this.firstTokenMs = now - this.#startedAt;
      this.cachedTokens = cachedTokens;
      stats.firstToken.observe(this.firstTokenMs / 1000);
      stats.firstTokenTail.observe(this.firstTokenMs);
      this.#firstOutputTokens = tokenCount;
      this.#endPrompt();
      stats.promptTokens += this.promptTokens;
      stats.cachedTokens += cachedTokens;
    } else if (tokenCount > 0) {
      stats.interToken.observe((now - this.#lastOutputAt) / 1000 / tokenCount, tokenCount);
    } else return;
    this.#lastOutputAt = now;
    this.outputTokens += tokenCount;
    stats.outputTokens += tokenCount;
  }

  /** For a prompt that only the worker counted. */
  learnPromptTokens(count: number): void {
    this.stats.promptTokens += count - this.promptTokens;
    this.promptTokens = count;
  }

  /** For a request to embed or rerank, which has no first token. */
  computed(inputs: number, promptTokens: number): void {
    this.inputs = inputs;
    this.stats.embeddedInputs += inputs;
    this.learnPromptTokens(promptTokens);
  }

  heard(ms: number): void {
    this.audioMs = (this.audioMs ?? 0) + ms;
    this.stats.audioSeconds += ms / 1000;
  }

  /** Gives the request's duration in milliseconds. */
  end(outcome: Outcome): number {
    const durationMs = performance.now() - this.#startedAt;
    this.stats.outcomes[outcome]++;
    if (outcome === "ok") this.stats.duration.observe(durationMs / 1000);
    this.#endPrompt();
    const laterTokens = this.outputTokens - this.#firstOutputTokens;
    if (laterTokens > 0)
      this.stats.paceTail.observe((this.#lastOutputAt - this.#startedAt - this.firstTokenMs!) / laterTokens);
    return durationMs;
  }

  #endPrompt(): void {
    if (this.#hasPrompt) this.stats.promptBusy.end();
    this.#hasPrompt = false;
  }
}

type SeriesKey = {
  [Key in keyof RequestStats]: RequestStats[Key] extends number | Distribution ? Key : never;
}[keyof RequestStats];

const SERIES: [name: string, help: string, key: SeriesKey][] = [
  ["time_to_first_token_seconds", "From a request's arrival to its first token.", "firstToken"],
  ["inter_token_latency_seconds", "The wait for each token after the first.", "interToken"],
  ["request_duration_seconds", "The whole time of requests that ended well.", "duration"],
  ["prompt_tokens_total", "Tokens in the prompts that were answered.", "promptTokens"],
  ["cached_tokens_total", "Those of them that came from the KV cache.", "cachedTokens"],
  ["output_tokens_total", "Tokens generated.", "outputTokens"],
  ["embedded_inputs_total", "Texts that were embedded, and documents that were scored.", "embeddedInputs"],
  ["transcribed_seconds_total", "Seconds of sound that were transcribed.", "audioSeconds"],
];

/** Each role has its own `prefix`, so that a sum over a mesh counts a request once. */
export function requestMetrics(prefix: string, byModel: () => [Labels, RequestStats][]): Metric[] {
  return [
    {
      name: `${prefix}_requests_total`,
      help: "Requests that have ended, by how.",
      read: () => byModel().flatMap(([labels, { outcomes }]) => labelled("outcome", outcomes, labels)),
    },
    ...SERIES.map(
      ([name, help, key]): Metric => ({
        name: `${prefix}_${name}`,
        help,
        read: () => byModel().map(([labels, stats]) => [labels, stats[key]]),
      }),
    ),
  ];
}
