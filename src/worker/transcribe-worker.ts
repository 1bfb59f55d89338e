import { Mutex } from "../common/mutex.js";
import { Code, StatorError } from "../common/stator-error.js";
import type { ModelCard } from "../gen/stator/v1/model_card_pb.js";
import type { TranscribeRequest } from "../gen/stator/v1/transcribe_pb.js";
import { SAMPLE_RATE } from "../multimodal/audio/log-mel.js";
import { readWindows } from "../multimodal/audio/read-windows.js";
import type { PieceRunner } from "../multimodal/media.js";
import { checkTranscribeRequest, languageOf } from "../request/transcribe-rules.js";
import type { Segment, TranscribeContext } from "../rpc/transcribe.js";
import { failureOf, type Outcome, outcomeOf } from "../telemetry/outcome.js";
import { type RequestStats, RequestTimer } from "../telemetry/request-stats.js";
import { tracing } from "../telemetry/tracing.js";

/** Each holds its file, a window or two of samples, and perhaps an ffmpeg. */
const MAX_OPEN_RECORDINGS = 64;

export interface SpeechModel {
  runner: PieceRunner;
  card: ModelCard;
}

/** Answers TranscribeService with a model. Recordings take turns by the window, so a long one holds up no short one. */
export class TranscribeWorker {
  /** A few recordings at once keep it busy, and let a short one pass a long one. */
  readonly capacity = { maxRunning: 4, maxWaiting: MAX_OPEN_RECORDINGS };
  /** Windows wait here and not on the model's thread, so that a cancelled one is never run. */
  readonly #mutex = new Mutex();
  #open = 0;

  constructor(
    readonly model: SpeechModel,
    private readonly options: { id: string; maxQueue: number },
    private readonly requestStats: RequestStats,
  ) {}

  get stats(): Record<string, number> {
    const { waiting } = this.#mutex;
    return { running: this.#open - waiting, waiting, audioSeconds: Math.round(this.requestStats.audioSeconds) };
  }

  close(): Promise<void> {
    return this.model.runner.close();
  }

  async *transcribe(request: TranscribeRequest, { signal, traceparent }: TranscribeContext): AsyncGenerator<Segment> {
    const timer = new RequestTimer(this.requestStats);
    const span = tracing.tracer?.start("transcribe", traceparent, { "stator.request_id": request.requestId });
    let outcome: Outcome = "cancelled";
    try {
      for await (const segment of this.#hear(request, signal)) {
        timer.output(segment.tokenIds.length);
        timer.heard(segment.endMs - segment.startMs);
        yield segment;
      }
      outcome = "ok";
    } catch (error) {
      outcome = outcomeOf(error);
      throw error;
    } finally {
      timer.end(outcome);
      span?.set({ "stator.audio_ms": timer.audioMs, "gen_ai.usage.output_tokens": timer.outputTokens });
      span?.end(failureOf(outcome));
    }
  }

  async *#hear(request: TranscribeRequest, signal: AbortSignal): AsyncGenerator<Segment> {
    const { card, runner } = this.model;
    checkTranscribeRequest(request);
    const hints = { language: languageOf(request, card), prompt: request.prompt };
    const most = Math.min(this.options.maxQueue, MAX_OPEN_RECORDINGS);
    if (this.#open >= most)
      throw new StatorError(Code.ResourceExhausted, `${this.options.id} is at its limit of ${most} open recordings`);
    this.#open++;
    try {
      let position = 0;
      for await (const values of readWindows(request.audio, signal)) {
        const [startMs, endMs] = [toMs(position), toMs(position + values.length)];
        position += values.length;
        if (endMs <= request.afterMs) continue;
        const heard = await this.#mutex.run(signal, () => runner.run({ values, ...hints }));
        const { text = "", language = hints.language, tokenIds = [] } = heard;
        yield { text, startMs, endMs, language, tokenIds };
      }
    } finally {
      this.#open--;
    }
  }
}

function toMs(samples: number): number {
  return Math.round((1000 * samples) / SAMPLE_RATE);
}
