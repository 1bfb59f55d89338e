import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { create } from "@bufbuild/protobuf";
import { Metadata, Server, ServerCredentials, status } from "@grpc/grpc-js";
import { EmbedService, Truncation } from "../../../src/gen/stator/v1/embed_pb.js";
import { ModelCardSchema, ModelInput, ModelKind } from "../../../src/gen/stator/v1/model_card_pb.js";
import { TranscribeService } from "../../../src/gen/stator/v1/transcribe_pb.js";
import { methodDefinition } from "../../../src/rpc/grpc-codec.js";

const CONTEXT = 32;
const DIMENSIONS = 8;
const WINDOW_MS = 30_000;

const refusal = (details: string, code = status.INVALID_ARGUMENT, metadata = new Metadata()) => ({
  code,
  details,
  metadata,
});

/** A token is a word, and a vector is the mean of the words' waves. */
function vectorOf(words: string[]): number[] {
  const numbers = words.map((word) => Buffer.from(word).reduce((sum, byte) => (31 * sum + byte) % 1009, 0));
  return Array.from({ length: DIMENSIONS }, (_, at) =>
    numbers.reduce((sum, number) => sum + Math.sin(number * (at + 1)) / words.length, 0),
  );
}

/** A worker that embeds, reranks or transcribes, on bare grpc-js. It keeps every rule but for its one `fault`. */
export class FaultyOtherWorker {
  address = "";
  readonly card;
  readonly #server;
  /** The latest results by request id. */
  readonly #results = new Map();

  constructor(
    readonly kinds: ModelKind[],
    readonly fault = "",
  ) {
    this.#server = new Server(fault === "takes 4 MiB" ? {} : { "grpc.max_receive_message_length": 64 << 20 });
    this.card = create(ModelCardSchema, {
      ...{ name: "toy", input: ModelInput.TEXT, kinds, contextLength: CONTEXT, promptNames: ["query"] },
      dimensions: { "names no dimensions": 0, "has other dimensions than its card": 9 }[fault] ?? DIMENSIONS,
      languages: ["en", "es"],
    });
  }

  async listen() {
    const serve = (kind, method, handler) =>
      this.kinds.includes(kind) &&
      this.#server.addService({ [method.name]: methodDefinition(method) }, { [method.name]: handler });
    const unary =
      (compute) =>
      ({ request }, respond) =>
        compute(request).then((response) => respond(null, response), respond);
    serve(ModelKind.EMBEDDINGS, EmbedService.method.embed, unary(this.#embed));
    serve(ModelKind.RERANK, EmbedService.method.rerank, unary(this.#rerank));
    serve(ModelKind.TRANSCRIPTION, TranscribeService.method.transcribe, this.#transcribe);
    const bind = promisify(this.#server.bindAsync).bind(this.#server);
    this.address = `127.0.0.1:${await bind("127.0.0.1:0", ServerCredentials.createInsecure())}`;
    return this;
  }

  close() {
    this.#server.forceShutdown();
  }

  readonly #embed = async (request) => {
    const { fault } = this;
    if (request.promptName && fault === "lacks its card's prompt") throw refusal("prompt_name is unknown");
    if (request.tokens.length > 0) {
      const isPast = request.tokens[0].ids.some((id) => id >= 30_000);
      if (isPast && fault === "crashes on ids past its vocabulary") throw refusal("out of range", status.UNKNOWN);
      if (isPast || fault !== "embeds any ids") throw refusal("tokens[0] are not this model's");
    }
    const { vectors, promptTokens } = await this.#read(request, "texts", request.tokens.length ? ["a"] : request.texts);
    if (fault === "gives no packed vectors") return { embeddings: vectors.map((values) => ({ values })), promptTokens };
    const numbers = (fault === "packs doubles" ? Float64Array : Float32Array).from(vectors.flat());
    return { packed: new Uint8Array(numbers.buffer), promptTokens };
  };

  readonly #rerank = async (request) => {
    const { vectors, promptTokens } = await this.#read(request, "documents", request.documents);
    const ranked = vectors.map(([score], index) => ({ index, score })).sort((a, b) => b.score - a.score);
    if (this.fault === "counts from 1") for (const result of ranked) result.index++;
    if (this.fault === "gives ranks as indexes") for (const [rank, result] of ranked.entries()) result.index = rank;
    return { results: ranked.slice(0, this.fault === "gives only the best 10" ? 10 : undefined), promptTokens };
  };

  async #read(request, field: string, texts: string[]) {
    const { fault } = this;
    if (texts.includes("") && fault === "crashes on an empty text") throw refusal("no tokens", status.INTERNAL);
    const inputs = texts.map((text, index) => this.#wordsOf(request, `${field}[${index}]`, text));
    if (fault === "sorts by length") inputs.sort((a, b) => a.length - b.length);
    const longest = Math.max(...inputs.map(({ length }) => length));
    const padded = inputs.map((words) => [...words, ...Array(longest - words.length).fill("[PAD]")]);
    let vectors = (fault === "pools its padding" ? padded : inputs).map(vectorOf);
    if (fault === "computes NaN") vectors[0][0] = Number.NaN;
    if (fault === "gives all texts one result") vectors = vectors.map(() => vectorOf(["a"]));
    if (fault === "keeps results by request_id") {
      this.#results.set(request.requestId, vectors[0]);
      await sleep(100);
      vectors[0] = this.#results.get(request.requestId);
    }
    const counted = { "counts its padding": padded, "counts nothing": [] }[fault] ?? inputs;
    return { vectors, promptTokens: counted.flat().length };
  }

  #wordsOf({ maxTokens, maxTokensPerDoc, truncation }, field: string, text: string): string[] {
    const { fault } = this;
    const most = (fault !== "ignores max_tokens_per_doc" && maxTokensPerDoc) || undefined;
    const words = text.trim().split(" ").slice(0, most);
    const limit = maxTokens || CONTEXT;
    if (words.length <= limit) return words;
    if (truncation === Truncation.UNSPECIFIED && fault !== "truncates unasked") {
      const metadata = new Metadata();
      if (fault !== "gives no reason") metadata.set("x-stator-error-reason", "context_length_exceeded");
      const code = fault === "calls long input INTERNAL" ? status.INTERNAL : undefined;
      throw refusal(`${fault === "names no input" ? "a text" : field} is too long`, code, metadata);
    }
    if (fault === "does not truncate") return words;
    return truncation === Truncation.START && fault !== "always drops the end"
      ? words.slice(-limit)
      : words.slice(0, limit);
  }

  readonly #transcribe = (call) => {
    const { fault } = this;
    const { audio, afterMs, language } = call.request;
    if (Buffer.from(audio).toString("latin1", 0, 4) !== "RIFF")
      return call.emit(
        "error",
        refusal("audio is no WAV", fault === "crashes on a bad file" ? status.UNKNOWN : undefined),
      );
    if (language === "es" && fault === "lacks its card's language") return call.emit("error", refusal("language"));
    const lengthMs = (audio.length - 44) / 32;
    for (let startMs = 0; startMs < lengthMs && fault !== "gives no segment for silence"; startMs += WINDOW_MS) {
      const endMs = Math.min(startMs + WINDOW_MS, lengthMs);
      if (endMs > afterMs || fault === "ignores after_ms") call.write({ startMs, endMs });
      if (fault === "hears only 30 seconds") break;
    }
    call.end();
  };
}
