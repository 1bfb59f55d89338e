import { Code, invalid, StatorError, unsupported } from "../common/stator-error.js";
import type { OpenAiServer } from "../engine/outside/openai/openai-server.js";
import type { PictureUrls } from "../engine/outside/openai/request-body.js";
import { forClient } from "../engine/outside/outside-engine.js";
import { type EmbedRequest, Truncation } from "../gen/stator/v1/embed_pb.js";
import { MediaKind, type Start } from "../gen/stator/v1/generate_pb.js";
import type { ModelCard } from "../gen/stator/v1/model_card_pb.js";
import { fetchMedia } from "../multimodal/fetch/fetch-media.js";
import { checkAgainstCard, checkRowsRequest, isRerank, kindOfRequest } from "../request/embed-rules.js";
import { refusalOf, textNeedsOf, unmetNeed } from "../request/features.js";
import { generates, wrongKind } from "../request/model-kinds.js";
import { checkStart } from "../request/request-rules.js";
import type { RowsHandler } from "../rpc/embed/server.js";
import type { GenerateHandler, OutputInit, RequestContext } from "../rpc/generate/types.js";
import { type Outcome, outcomeOf } from "../telemetry/outcome.js";
import { type RequestStats, RequestTimer } from "../telemetry/request-stats.js";

/** The engine is never given a URL, since it would fetch from private addresses too. */
const FETCH_POLICY = { maxBytes: 20 * 2 ** 20, maxRedirects: 3, timeoutMs: 10_000, allowPrivate: false };
const MAX_PICTURE_BYTES = 64 * 2 ** 20;
/** By a file's first bytes, in hexadecimal. */
const PICTURE_TYPES = { "89504e47": "png", ffd8ff: "jpeg", "47494638": "gif", "52494646": "webp" };

export interface RelayedModel {
  server: OpenAiServer;
  card: ModelCard;
}

/** Passes requests on, as text, to a server that has OpenAI's routes. */
export class RelayWorker {
  readonly stats = { running: 0, waiting: 0 };
  readonly capacity: NonNullable<ModelCard["capacity"]>;
  readonly generate?: GenerateHandler;
  readonly computeRows?: RowsHandler;

  constructor(
    readonly model: RelayedModel,
    private readonly maxQueue: number,
    private readonly requestStats: RequestStats,
  ) {
    this.capacity = model.card.capacity!;
    if (generates(model.card)) this.generate = this.#generate.bind(this);
    else this.computeRows = this.#computeRows;
  }

  async close(): Promise<void> {}

  async *#generate(start: Start, { signal }: RequestContext): AsyncGenerator<OutputInit> {
    const request = this.#begin(signal);
    try {
      this.#checkStart(start);
      for await (const output of this.model.server.generate(start, await picturesOf(start, signal), signal)) {
        request.started();
        request.timer.output(
          output.finish ? Math.max((output.finish.usage?.completionTokens ?? 0) - request.timer.outputTokens, 0) : 1,
        );
        if (output.finish) request.timer.learnPromptTokens(output.finish.usage?.promptTokens ?? 0);
        if (output.finish) request.end("ok");
        yield output;
      }
    } catch (error) {
      throw request.fail(error);
    } finally {
      request.end("cancelled");
    }
  }

  readonly #computeRows: RowsHandler = async (asked, { signal, reserve }) => {
    const { server, card } = this.model;
    const request = this.#begin(signal);
    try {
      checkRowsRequest(asked);
      if (isRerank(asked)) throw wrongKind(card, kindOfRequest(asked));
      checkAgainstCard(asked, card);
      checkRelayable(asked);
      reserve(asked.texts.length * card.dimensions * Float64Array.BYTES_PER_ELEMENT);
      const { vectors, promptTokens } = await server.embed(asked.texts, signal);
      if (vectors.some(({ length }) => length !== card.dimensions))
        throw new StatorError(Code.Internal, `the engine's vectors no longer have ${card.dimensions} dimensions`);
      request.timer.computed(vectors.length, promptTokens);
      request.end("ok");
      return { values: Float32Array.from(vectors.flat()), width: card.dimensions, promptTokens, routes: [] };
    } catch (error) {
      throw request.fail(error);
    }
  };

  #checkStart(start: Start): void {
    const { card } = this.model;
    checkStart(start);
    if (start.input.case === "tokens") throw invalid("input", "must be chat or text for this model", "tokens");
    if (start.stopTokenIds.length > 0) throw unsupported("stop_token_ids", start.stopTokenIds);
    const unmet = unmetNeed(card, textNeedsOf(start));
    if (unmet) throw refusalOf(unmet, card);
  }

  #begin(signal: AbortSignal): {
    timer: RequestTimer;
    started(): void;
    end(outcome: Outcome): void;
    fail(error: unknown): unknown;
  } {
    const { stats } = this;
    if (stats.waiting >= this.maxQueue)
      throw new StatorError(Code.ResourceExhausted, `the worker's queue is at its limit of ${this.maxQueue} requests`);
    const timer = new RequestTimer(this.requestStats);
    let state: keyof typeof stats | undefined;
    const enter = (next: typeof state): void => {
      if (state) stats[state]--;
      if (next) stats[next]++;
      state = next;
    };
    const end = (outcome: Outcome): void => {
      if (state) timer.end(outcome);
      enter(undefined);
    };
    enter("waiting");
    timer.beginPrompt();
    const fail = (thrown: unknown): unknown => {
      const error = signal.aborted ? signal.reason : thrown instanceof StatorError ? forClient(thrown) : thrown;
      end(outcomeOf(error));
      return error;
    };
    return { timer, started: () => enter("running"), end, fail };
  }
}

/** These need the model's tokenizer, which only the engine has. */
function checkRelayable({ tokens, maxTokens, truncation }: EmbedRequest): void {
  if (tokens.length > 0) throw unsupported("tokens", tokens[0]!.ids);
  if (maxTokens > 0) throw unsupported("max_tokens", maxTokens);
  if (truncation === Truncation.START) throw unsupported("truncation", "START");
}

async function picturesOf({ input }: Start, signal: AbortSignal): Promise<PictureUrls> {
  const urls = new Map<object, string>();
  let total = 0;
  for (const { part } of input.case === "chat" ? input.value.messages.flatMap(({ parts }) => parts) : []) {
    if (part.case !== "media") continue;
    const { kind, source } = part.value;
    if (kind !== MediaKind.IMAGE) throw invalid("messages", "must hold only text and pictures", MediaKind[kind]);
    const bytes = Buffer.from(
      source.case === "url" ? await fetchMedia(source.value, FETCH_POLICY, signal) : source.value!,
    );
    total += bytes.length;
    if (total > MAX_PICTURE_BYTES)
      throw invalid("messages", `must hold at most ${MAX_PICTURE_BYTES} bytes of pictures`, total);
    const first = bytes.toString("hex", 0, 4);
    const type = Object.entries(PICTURE_TYPES).find(([magic]) => first.startsWith(magic))?.[1];
    if (!type)
      throw invalid("messages", "must hold pictures in PNG, JPEG, GIF or WebP", `a file that begins 0x${first}`);
    urls.set(part.value, `data:image/${type};base64,${bytes.toString("base64")}`);
  }
  return urls;
}
