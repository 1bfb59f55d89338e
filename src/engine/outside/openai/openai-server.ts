import { z } from "zod";
import { gather } from "../../../common/gather.js";
import { Code, invalid, quote, StatorError } from "../../../common/stator-error.js";
import { FinishReason, type Start, ToolChoice } from "../../../gen/stator/v1/generate_pb.js";
import type { OutputInit } from "../../../rpc/generate/types.js";
import type { EngineHttp } from "../engine-http.js";
import { type Chunk, newCallId, readAnswer } from "./answer-reader.js";
import { forcedCallFields, type PictureUrls, requestBody, type ServerDialect } from "./request-body.js";

const Models = z.object({
  data: z.array(z.object({ id: z.string(), max_model_len: z.int().min(2).nullish() })).nullable(),
});
const Vectors = z.object({
  data: z.array(z.object({ index: z.int().default(0), embedding: z.array(z.number()).min(1) })),
  usage: z.object({ prompt_tokens: z.int().min(0) }).nullish(),
});
const Call = z.object({ name: z.string(), arguments: z.looseObject({}) });
/** These say nothing of what the model does. */
const NO_VERDICT = [Code.Unavailable, Code.ResourceExhausted, Code.Unauthenticated];
const MAX_LISTED = 20;

/** One model of a server that has OpenAI's routes. `http` has its base URL, which as a rule ends in /v1. */
export class OpenAiServer {
  /** False once its answer has shown it to be Ollama, which passes over the field without a word. */
  takesRepetitionPenalty = true;
  readonly #dialect: ServerDialect;
  /** On `performance.now`'s clock: when its last Retry-After ends. */
  #busyUntil = 0;

  constructor(
    private readonly http: EngineHttp,
    readonly model: string,
    /** Adds to a body, for a server whose kind is known. */
    private readonly ownFields?: (start: Start) => object,
  ) {
    this.#dialect = { model, limitField: "max_tokens" };
  }

  /** Tries the model with one token or one word. `dimensions` is 0 if it chats. */
  async examine(
    task: "auto" | "generate" | "embed",
    signal: AbortSignal,
  ): Promise<{ dimensions: number; contextLength: number }> {
    const listed = (await this.http.json(Models, "/models").catch(unlessVerdict))?.data ?? [];
    const contextLength = listed.find(({ id }) => id === this.model)?.max_model_len ?? 0;
    const chat = (): Promise<number> => this.#tryChat(signal).then(() => 0);
    const embed = async (): Promise<number> => (await this.embed(["Hi"], signal)).vectors[0]!.length;
    const either = (): Promise<number> =>
      chat().catch(
        (error) => unlessVerdict(error) ?? embed().catch((other) => unlessVerdict(other) ?? Promise.reject(error)),
      );
    try {
      return { dimensions: await { generate: chat, embed, auto: either }[task](), contextLength };
    } catch (error) {
      if (StatorError.from(error).code !== Code.NotFound || listed.length === 0) throw error;
      const names = listed.slice(0, MAX_LISTED).map(({ id }) => quote(id));
      throw invalid("--model", `must be one that ${this.http.url} serves, such as ${names.join(", ")}`, this.model);
    }
  }

  async *generate(start: Start, pictures: PictureUrls, signal: AbortSignal): AsyncGenerator<OutputInit> {
    const chat = start.input.case === "chat" ? start.input.value : undefined;
    const body = { ...requestBody(start, this.#dialect, pictures), ...this.ownFields?.(start) };
    const run = (fields?: object): AsyncGenerator<OutputInit> =>
      readAnswer(
        this.http.events<Chunk>(chat ? "/chat/completions" : "/completions", { ...body, ...fields }, signal),
        start.maxTokens,
      );
    this.#checkNotBusy();
    try {
      if (chat?.toolChoice !== ToolChoice.REQUIRED) return yield* run();
      const outputs = await gather(run());
      if (outputs.some(({ toolCalls }) => toolCalls?.length)) return yield* outputs;
      yield asCall(await gather(run(forcedCallFields(chat))));
    } catch (error) {
      throw this.#noteRefusal(error);
    }
  }

  async embed(input: readonly string[], signal: AbortSignal): Promise<{ vectors: number[][]; promptTokens: number }> {
    this.#checkNotBusy();
    const { data, usage } = await this.http
      .json(Vectors, "/embeddings", { model: this.model, input }, signal)
      .catch((error) => {
        throw this.#noteRefusal(error);
      });
    if (data.length !== input.length)
      throw new StatorError(Code.Internal, `${this.http.name} gave ${data.length} vectors for ${input.length} texts`);
    return {
      vectors: data.sort((a, b) => a.index - b.index).map(({ embedding }) => embedding),
      promptTokens: usage?.prompt_tokens ?? 0,
    };
  }

  async #tryChat(signal: AbortSignal): Promise<void> {
    const { model, limitField } = this.#dialect;
    try {
      const reply = await this.http.text(
        "/chat/completions",
        { model, messages: [{ role: "user", content: "Hi" }], [limitField]: 1 },
        signal,
      );
      this.takesRepetitionPenalty = !reply.includes('"fp_ollama"');
    } catch (error) {
      const { code, message } = StatorError.from(error);
      if (code !== Code.InvalidArgument || !/max_(completion_|output_)?tokens/.test(message)) throw error;
      // Any other complaint about the limit, such as that it is too low to reason in, is that of a model that chats.
      if (message.includes("max_completion_tokens")) this.#dialect.limitField = "max_completion_tokens";
    }
  }

  #noteRefusal(error: unknown): unknown {
    const seconds = error instanceof StatorError ? (error.retryAfterSeconds ?? 0) : 0;
    this.#busyUntil = Math.max(this.#busyUntil, performance.now() + 1000 * seconds);
    return error;
  }

  #checkNotBusy(): void {
    const retryAfterSeconds = Math.ceil((this.#busyUntil - performance.now()) / 1000);
    if (retryAfterSeconds <= 0) return;
    const message = `${this.http.name} has asked for no requests for another ${retryAfterSeconds} s`;
    throw new StatorError(Code.ResourceExhausted, message, { retryAfterSeconds });
  }
}

function unlessVerdict(error: unknown): undefined {
  if (NO_VERDICT.includes(StatorError.from(error).code)) throw error;
  return undefined;
}

function asCall(outputs: readonly OutputInit[]): OutputInit {
  const { reason, usage } = outputs.at(-1)!.finish!;
  if (reason === FinishReason.LENGTH) return { finish: { reason, usage } };
  try {
    const call = Call.parse(JSON.parse(outputs.map(({ text }) => text).join("")));
    const toolCalls = [{ id: newCallId(), name: call.name, arguments: JSON.stringify(call.arguments) }];
    return { toolCalls, finish: { reason: FinishReason.TOOL_CALLS, usage } };
  } catch (cause) {
    const message = "tool_choice is not supported here: the engine made no call, and does not keep to a schema either";
    throw new StatorError(Code.Unimplemented, message, { field: "tool_choice", cause });
  }
}
