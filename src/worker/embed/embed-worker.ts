import { Mutex } from "../../common/mutex.js";
import { runWindow } from "../../common/run-window.js";
import { Code, StatorError } from "../../common/stator-error.js";
import type { Embedder, EmbedderInput } from "../../embedding/embedder.js";
import type { ModelCard } from "../../gen/stator/v1/model_card_pb.js";
import { cutIntoParts, estimateTokens, isBulk, type Part } from "../../request/embed-parts.js";
import {
  checkAgainstCard,
  checkRowsRequest,
  kindOfRequest,
  type RowsRequest,
  widthOf,
} from "../../request/embed-rules.js";
import { takesKind, wrongKind } from "../../request/model-kinds.js";
import { checkFinite, emptyRows, type Rows, rowAt } from "../../rpc/embed/rows.js";
import type { RowsContext } from "../../rpc/embed/server.js";
import { failureOf, type Outcome, outcomeOf } from "../../telemetry/outcome.js";
import { type RequestStats, RequestTimer } from "../../telemetry/request-stats.js";
import { tracing } from "../../telemetry/tracing.js";
import { Batcher } from "./batcher.js";
import { inputAt } from "./inputs.js";

/** A batch cannot be interrupted, so it is only as large as keeps the threads busy: a query may wait behind two. */
const BATCH_TOKENS_PER_THREAD = 512;
const MAX_SLICE_INPUTS = 128;
/** Of one request. One is tokenized while the others are computed, and large requests take turns. */
const SLICES_IN_FLIGHT = 3;
/** What keeps it busy: so many short requests, or the tokens of so many batches, and at least a gateway's three parts. */
const QUERIES_PER_THREAD = 32;
const BACKLOG_BATCHES = 4;
const LEAST_BACKLOG_TOKENS = 3 * 4096;
/** An input's text, and its ids while they wait. */
const BYTES_PER_TOKEN = 16;

export interface EmbeddingModel {
  embedder: Embedder;
  card: ModelCard;
}

export interface EmbedWorkerOptions {
  /** The worker's instance id. */
  id: string;
  threads: number;
  /** Past this many open requests of a lane, new ones are refused. */
  maxQueue: number;
}

interface Lane {
  batcher: Batcher;
  open: number;
}

/**
 * Answers EmbedService with a model. Queries and bulk work each have a lane, with its own queue and its own batches in
 * flight, so neither can keep the other from the model.
 */
export class EmbedWorker {
  readonly #lanes: Record<"query" | "bulk", Lane>;
  /** Bulk work tokenizes one slice at a time, which leaves a query little to wait behind. */
  readonly #bulkTokenizing = new Mutex();
  readonly #batchTokens: number;

  constructor(
    readonly model: EmbeddingModel,
    private readonly options: EmbedWorkerOptions,
    private readonly requestStats: RequestStats,
  ) {
    this.#batchTokens = BATCH_TOKENS_PER_THREAD * options.threads;
    const lane = (): Lane => ({ batcher: new Batcher(model.embedder, this.#batchTokens), open: 0 });
    this.#lanes = { query: lane(), bulk: lane() };
  }

  get capacity(): { maxRunning: number; backlogTokens: number } {
    const backlogTokens = Math.max(LEAST_BACKLOG_TOKENS, BACKLOG_BATCHES * this.#batchTokens);
    return { maxRunning: QUERIES_PER_THREAD * this.options.threads, backlogTokens };
  }

  get stats(): Record<string, number> {
    const [query, bulk] = [this.#lanes.query.batcher, this.#lanes.bulk.batcher];
    return {
      runningInputs: query.runningInputs + bulk.runningInputs,
      waitingInputs: query.waitingInputs + bulk.waitingInputs,
      batches: query.batches + bulk.batches,
      embeddedInputs: this.requestStats.embeddedInputs,
    };
  }

  close(): Promise<void> {
    return this.model.embedder.close();
  }

  async computeRows(request: RowsRequest, context: RowsContext): Promise<Rows> {
    const timer = new RequestTimer(this.requestStats);
    const span = tracing.tracer?.start("embed", context.traceparent, { "stator.request_id": request.requestId });
    let outcome: Outcome = "ok";
    try {
      const rows = await this.#admit(request, context);
      timer.computed(rows.values.length / rows.width, rows.promptTokens);
      span?.set({ "stator.inputs": timer.inputs, "gen_ai.usage.input_tokens": rows.promptTokens });
      return rows;
    } catch (error) {
      outcome = outcomeOf(error);
      throw error;
    } finally {
      timer.end(outcome);
      span?.end(failureOf(outcome));
    }
  }

  async #admit(request: RowsRequest, { signal, reserve }: RowsContext): Promise<Rows> {
    const { card } = this.model;
    const { id, maxQueue } = this.options;
    checkRowsRequest(request);
    if (!takesKind(card, kindOfRequest(request))) throw wrongKind(card, kindOfRequest(request));
    checkAgainstCard(request, card);
    const estimates = estimateTokens(request, card.contextLength);
    const lane = this.#lanes[isBulk(request, estimates) ? "bulk" : "query"];
    if (lane.open >= maxQueue)
      throw new StatorError(Code.ResourceExhausted, `${id} is at its limit of ${maxQueue} waiting requests`);
    const width = widthOf(request, card);
    reserve(
      estimates.reduce((sum, tokens) => sum + tokens * BYTES_PER_TOKEN + width * Float32Array.BYTES_PER_ELEMENT, 0),
    );
    const rows = emptyRows(estimates.length, width);
    const slices = cutIntoParts(estimates, { tokens: 2 * this.#batchTokens, inputs: MAX_SLICE_INPUTS });
    lane.open++;
    await runWindow(
      slices,
      () => SLICES_IN_FLIGHT,
      signal,
      async (slice, scope) => {
        const tokenize = (): Promise<EmbedderInput[]> => this.#tokenize(request, slice, scope);
        const inputs = await (lane === this.#lanes.bulk ? this.#bulkTokenizing.run(scope, tokenize) : tokenize());
        for (const [at, result] of (await lane.batcher.run(inputs, scope)).entries()) {
          rowAt(rows, slice.indexes[at]!).set(result);
          rows.promptTokens += inputs[at]!.ids.length;
        }
      },
    ).finally(() => lane.open--);
    checkFinite(rows.values, id);
    return rows;
  }

  #tokenize(request: RowsRequest, { indexes }: Part, signal: AbortSignal): Promise<EmbedderInput[]> {
    const { embedder, card } = this.model;
    return Promise.all(indexes.map((index) => inputAt(request, index, embedder, card.contextLength, signal)));
  }
}
