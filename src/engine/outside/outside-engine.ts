import { setMaxListeners } from "node:events";
import { isDeepStrictEqual } from "node:util";
import { onAbort, pause } from "../../common/abort.js";
import { Code, messageOf, StatorError } from "../../common/stator-error.js";
import type { Feature, RequestCounts } from "../../gen/stator/v1/model_card_pb.js";
import { type CacheChange, type EngineLoad, idleLoad } from "../../kv/cache-change.js";
import type { Logger } from "../../telemetry/logger.js";
import type { Engine, EngineListener, EngineOutput, EngineRequest, EngineTraits, EngineWork } from "../engine.js";
import type { ChatRoute } from "./chat-route.js";
import type { EngineHttp } from "./engine-http.js";
import type { Launcher } from "./launch/launcher.js";
import { StallWatch } from "./stall-watch.js";

const POLL_MS = 500;
/** Shared, since the default reason costs a stack trace each time. */
const ENDED = new StatorError(Code.Canceled, "the request has ended");

/** Where an outside engine is. */
export interface EngineAddress {
  url: string;
  /** Where OpenAI's routes are, if not at /v1 below `url`. */
  baseUrl?: string | undefined;
  apiKey: string | undefined;
  /** Its ZeroMQ addresses, in place of those that it tells. */
  events: string | undefined;
  replay: string | undefined;
}

/** How to talk to one kind of server. */
export interface OutsideAdapter {
  /** What messages call it. */
  serverName: string;
  traits: EngineTraits;
  launcher?: Launcher;
  /** Called once the server's /health answers, and again after each outage. */
  connect(context: OutsideContext): Promise<OutsideEngine>;
}

export interface OutsideContext {
  http: EngineHttp;
  sockets: Pick<EngineAddress, "events" | "replay">;
  /** That of `--model`. */
  vocabulary: { vocabSize: number; eosTokenId?: number | undefined; tokenBytes(token: number): Uint8Array };
  listener: EngineListener;
  logger: Logger;
}

/** What an engine says of itself. */
export interface EngineFacts {
  /** The name that it serves its model under. */
  model: string;
  /** What it tells of its weights and its KV layout. */
  identity: unknown[];
  contextLength: number;
  blockSize?: number | undefined;
  vocabSize?: number | undefined;
  features: Feature[];
  /** Whether it reads pictures. If it does not say, the checkpoint does. */
  hasVision?: boolean | undefined;
  /** How many requests it runs at once, or 0 if it does not say. */
  slots: number;
  /** How many prompt tokens must be waiting to keep it computing. */
  backlogTokens: number;
  /** A request that has more is refused before the engine sees it. */
  limits?: RequestCounts | undefined;
}

/**
 * An engine in another process, for as long as that stays healthy. After an outage it may be another model, with
 * another cache, so a new one of these takes this one's place.
 */
export abstract class OutsideEngine implements Engine {
  readonly work: EngineWork = { computedPromptTokens: 0, preemptions: 0, prefillMsPerToken: 0 };
  /** For a server that can be sent chats with pictures. */
  readonly chatRoute?: ChatRoute;
  /** Whether the listener hears of cached blocks. Known once `start` has resolved. */
  reportsCache = false;
  /** Resolves when the engine has failed a health check, or has been closed. Its requests have failed by then. */
  readonly ended: Promise<StatorError>;
  /** This worker's own requests. */
  protected readonly own: EngineLoad = idleLoad(0);
  readonly stalls = new StallWatch();
  /** Whether `poll` tells `stalls` of the engine's work for other clients. */
  protected seesOthers = false;
  readonly #life = new AbortController();

  constructor(
    protected readonly context: OutsideContext,
    readonly facts: EngineFacts,
  ) {
    const { signal } = this.#life;
    setMaxListeners(0, signal);
    this.ended = new Promise((resolve) => onAbort(signal, () => resolve(signal.reason)));
  }

  get load(): EngineLoad {
    return { ...this.own };
  }

  /** The text of some ids by the engine's own tokenizer. */
  abstract detokenize(tokens: number[]): Promise<string>;

  /** Its last output has a finish, unless the engine breaks off. */
  protected abstract stream(request: EngineRequest, signal: AbortSignal): AsyncIterable<EngineOutput>;

  async start(): Promise<void> {
    void this.#watch();
  }

  async *generate(request: EngineRequest, signal: AbortSignal): AsyncGenerator<EngineOutput> {
    const call = this.begin(request, signal);
    const wait = this.stalls.follow();
    try {
      call.signal.throwIfAborted();
      // Before the first output, silence counts only if the engine's work for others can be seen.
      if (this.seesOthers) wait.begin();
      for await (const output of this.stream(request, call.signal)) {
        wait.end();
        this.stalls.noteProgress();
        call.advance(output);
        // End it before yielding, so that the caller's next request does not see this one in the load.
        if (output.finish) call.end();
        yield output;
        if (output.finish) return;
        wait.begin();
      }
      throw new StatorError(Code.Internal, `${this.context.http.name} ended an answer without finishing it`);
    } catch (error) {
      throw call.explain(error);
    } finally {
      wait.end();
      call.end();
    }
  }

  async close(): Promise<void> {
    this.#life.abort(new StatorError(Code.Unavailable, "the engine was closed"));
  }

  /** Throws unless the engine is healthy. */
  protected async poll(): Promise<void> {
    await this.context.http.text("/health");
  }

  /** A quick restart, or a switch behind a proxy, can bring another model without one failed health check. */
  protected checkUnchanged(now: Partial<EngineFacts>): void {
    if (!isDeepStrictEqual({ ...this.facts, ...now }, this.facts))
      throw new Error(`${this.context.http.name} now has another model or context`);
  }

  protected report(changes: readonly CacheChange[] = []): void {
    if (!this.#life.signal.aborted) this.context.listener.onStep(changes, this.load);
  }

  /** Counts a request in the load until it ends, and ends it with its caller or the engine. */
  protected begin({ tokens, kvTicket }: EngineRequest, signal: AbortSignal): Call {
    const { own } = this;
    const controller = new AbortController();
    let share = { waiting: 0, running: 0, prefillTokens: 0, contextTokens: 0 };
    const setShare = (waiting: number, running: number, contextTokens: number): void => {
      const next = { waiting, running, prefillTokens: waiting * contextTokens, contextTokens };
      for (const key of Object.keys(next) as (keyof typeof next)[]) own[key] += next[key] - share[key];
      const isNews = running !== share.running || waiting !== share.waiting;
      share = next;
      if (isNews) this.report();
    };
    setShare(1, 0, tokens.length);
    // Not in a `finally`, which a generator never reaches while its reader has stalled.
    onAbort(controller.signal, () => setShare(0, 0, 0));
    const ignores = [signal, this.#life.signal].map((each) =>
      onAbort(each, () => controller.abort(StatorError.from(each.reason, Code.Canceled))),
    );
    return {
      signal: controller.signal,
      advance: ({ tokens: added, cachedTokens = 0 }) => {
        controller.signal.throwIfAborted();
        if (share.waiting && !kvTicket) this.work.computedPromptTokens += tokens.length - cachedTokens;
        if (share.waiting) setShare(0, 1, share.contextTokens);
        share.contextTokens += added.length;
        own.contextTokens += added.length;
      },
      explain: (error) => (controller.signal.aborted ? controller.signal.reason : forClient(StatorError.from(error))),
      end() {
        for (const ignore of ignores) ignore();
        controller.abort(ENDED);
      },
    };
  }

  async #watch(): Promise<void> {
    const { signal } = this.#life;
    try {
      for (await pause(POLL_MS, signal); !signal.aborted; await pause(POLL_MS, signal)) {
        await this.poll();
        this.stalls.check(this.context.http.name);
      }
    } catch (cause) {
      // INTERNAL counts against --max-failovers, so a request that crashes one engine after another is given up.
      this.#life.abort(new StatorError(Code.Internal, messageOf(cause), { cause }));
    }
  }
}

interface Call {
  signal: AbortSignal;
  advance(output: EngineOutput): void;
  /** The error for the request's caller. */
  explain(error: unknown): StatorError;
  /** May be called more than once. */
  end(): void;
}

/** A wrong key, a model that has gone or a strange reply is no fault of the request, and another worker may serve it. */
export function forClient(error: StatorError): StatorError {
  const isOurs = [Code.Unauthenticated, Code.NotFound, Code.FailedPrecondition].includes(error.code);
  return isOurs ? new StatorError(Code.Internal, error.message, { cause: error }) : error;
}
