import { awakeNow } from "../../common/awake-timer.js";
import { MovingRatio } from "../../common/moving-ratio.js";
import { Roster } from "../../common/roster.js";
import { Code, type StatorError } from "../../common/stator-error.js";
import type { CallOutcome } from "../../rpc/generate/client.js";

/** A worker may give every request a few tokens and then hang, so an answer shows health only past this many. */
export const PROBE_TOKENS = 8;
/** Only a request sent this soon after a silence began, or to a worker that has no other, can be the cause of it. */
const SILENCE_ONSET_MS = 1000;
/** About how many prompt tokens cost as much as one generated token. */
const PROMPT_TOKENS_PER_STEP = 16;
/** The first token of a shorter prompt says more about the queue than about the speed of prefill. */
const MIN_TIMED_PROMPT_TOKENS = 64;
/** DATA_LOSS is for logits that are not numbers. */
const FAULTS = [Code.Internal, Code.DataLoss];

/** A request on a worker, as the watchdog sees it. */
export interface Watched {
  promptTokens: number;
  /** How many of those are the answer so far, which a worker may compute again one step at a time. */
  resumedTokens?: number | undefined;
  /** How many times it has been moved off a silent worker since its last output. */
  stalls: number;
  /** How many tokens the worker has sent. It is asked at each tick, since a report of each token would cost more. */
  received(): number;
  /** Whether another worker could go on with it. */
  canMove?(): boolean;
  cancel?(reason: StatorError): void;
}

/** Takes the news of one watched request. */
export interface Report {
  first(cachedTokens: number): void;
  /** Later calls do nothing. */
  end(outcome: CallOutcome): void;
}

interface Progress {
  request: Watched;
  tokens: number;
  heardAt: number;
}

/** What one worker's answers say of it. It only keeps count; `Watchdog` judges. */
export class Vitals {
  /** How long it has had requests and shown no progress. */
  silentMs = 0;
  /** The longest prompt, and the most stalls, among the requests that may be the cause of that. */
  excuse = { promptTokens: 0, stalls: 0 };
  /** Requests that it has failed since it last finished one. */
  failures = 0;
  /** Milliseconds a token, lately. */
  readonly pace = new MovingRatio();
  readonly #open = new Roster<Progress>();
  /** Since the last `tick`. */
  #seen = { output: false, health: false, ms: 0, steps: 0 };

  /** `prefillPace` is in milliseconds a prompt token, and is shared with the workers like it. */
  constructor(private readonly prefillPace: MovingRatio) {}

  get requests(): Watched[] {
    return this.#open.items.map(({ request }) => request);
  }

  /** In tokens, among the requests that have had no output yet. */
  get longestWaitingPrompt(): number {
    let longest = 0;
    for (const { request, tokens } of this.#open.items)
      if (tokens === 0) longest = Math.max(longest, request.promptTokens);
    return longest;
  }

  watch(request: Watched): Report {
    const progress = { request, tokens: 0, heardAt: awakeNow() };
    if (this.silentMs < SILENCE_ONSET_MS || this.#open.size === 0) this.#excuseBy(request);
    const leave = this.#open.add(progress);
    return {
      first: (cachedTokens) => {
        const computed = Math.max(request.promptTokens - cachedTokens, 0);
        // How long a resume should take depends on the engine, so it is no measure of speed.
        if (request.resumedTokens) progress.heardAt = awakeNow();
        else if (computed >= MIN_TIMED_PROMPT_TOKENS) this.prefillPace.add(awakeNow() - progress.heardAt, computed);
        if (!request.resumedTokens) this.#seen.steps += computed / PROMPT_TOKENS_PER_STEP;
        this.#catchUp(progress, awakeNow());
      },
      end: (outcome) => {
        if (!leave()) return;
        this.#catchUp(progress, awakeNow());
        if (outcome === "cancelled") return;
        if (outcome === "finished") this.#seen.health = true;
        if (outcome === "finished") this.failures = 0;
        // UNAVAILABLE after some tokens is a hand-over.
        else if (FAULTS.includes(outcome.code) || (outcome.code === Code.Unavailable && progress.tokens === 0))
          this.failures++;
      },
    };
  }

  /** `hasCached` says that its cache has grown, which shows work for other gateways, or on a long prompt. */
  tick(elapsedMs: number, hasCached: boolean, stallMs: number): void {
    const now = awakeNow();
    const open = this.#open.items;
    for (const progress of open) this.#catchUp(progress, now);
    const { output, health, ms, steps } = this.#seen;
    this.#seen = { output: false, health: false, ms: 0, steps: 0 };
    if (steps > 0) this.pace.add(ms, steps);
    const stalledBefore = now - stallMs;
    const hasStalled = ({ tokens, heardAt }: Progress): boolean => tokens > 0 && heardAt < stalledBefore;
    if (health || ((output || hasCached) && !open.some(hasStalled))) this.breakSilence();
    // Silence adds up across requests, or clients that soon give up would hide it.
    else if (this.#open.size > 0) this.silentMs += elapsedMs;
  }

  breakSilence(): void {
    this.silentMs = 0;
    this.excuse = { promptTokens: 0, stalls: 0 };
    for (const { request, tokens } of this.#open.items) if (tokens === 0) this.#excuseBy(request);
  }

  #catchUp(progress: Progress, now: number): void {
    const [tokens, seen] = [progress.request.received(), this.#seen];
    if (tokens === progress.tokens) return;
    seen.ms += now - progress.heardAt;
    seen.steps += tokens - progress.tokens;
    seen.output = true;
    seen.health ||= tokens > PROBE_TOKENS;
    progress.tokens = tokens;
    progress.heardAt = now;
  }

  #excuseBy({ promptTokens, resumedTokens = 0, stalls }: Watched): void {
    const work = promptTokens + resumedTokens * PROMPT_TOKENS_PER_STEP;
    this.excuse.promptTokens = Math.max(this.excuse.promptTokens, work);
    this.excuse.stalls = Math.max(this.excuse.stalls, stalls);
  }
}
