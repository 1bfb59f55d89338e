import { setMaxListeners } from "node:events";
import { onAbort } from "../common/abort.js";
import { Code, contextExceeded, invalid, quote, StatorError } from "../common/stator-error.js";
import type { EncodeResponse } from "../gen/stator/v1/encode_pb.js";
import type { ChatMessage, Media, MediaKind } from "../gen/stator/v1/generate_pb.js";
import { Feature, ModelInput, ModelKind } from "../gen/stator/v1/model_card_pb.js";
import type { PeerSet } from "../mesh/peer-set.js";
import type { ModelCardInit } from "../mesh/service.js";
import { encodeTextPrompt, type PromptEncoder } from "../prompt/prompt-encoder.js";
import { mediaName } from "../request/chat-media.js";
import type { GenerateHandler } from "../rpc/generate/types.js";
import { EncoderClient, type EncoderClientOptions } from "./encoder-client.js";
import { fetchMedia } from "./fetch/fetch-media.js";
import type { FetchPolicy } from "./fetch/fetch-policy.js";
import { buildMediaPrompt, type EncodedFiles, rowsOf } from "./media-prompt.js";
import type { PromptTemplate } from "./prompt-template.js";

const MAX_FILES = 32;
/** What fits in one message to a worker, beside the tokens. */
const MAX_EMBEDDING_BYTES = 56 * 1024 * 1024;
/** Each holds one file in memory at a time. */
const MAX_REQUESTS_ENCODING = 32;

/** Open requests keep their embeddings, in case they must move to another worker. */
const MAX_HELD_BYTES = 1024 * 1024 * 1024;

interface ChatFile {
  media: Media;
  field: string;
  traceparent: string;
}

export interface ProcessorOptions extends EncoderClientOptions {
  fetch: FetchPolicy;
  template: PromptTemplate | undefined;
}

/** Turns a chat with media into tokens and embeddings: fetches each file, has it encoded, and lays out the prompt. */
export class Processor {
  readonly #encoders: EncoderClient;
  #card: ModelCardInit | undefined;
  #encoding = 0;
  #heldBytes = 0;

  constructor(
    private readonly peers: PeerSet,
    private readonly options: ProcessorOptions,
  ) {
    this.#encoders = new EncoderClient(peers, options);
  }

  /** Resolves, once an encoder is ready, to the card that the processor should register, or to undefined on an abort. */
  async awaitEncoder(signal: AbortSignal): Promise<ModelCardInit | undefined> {
    await this.peers.changes.until(() => this.#encoders.ready.length > 0, { signal });
    const card = this.#encoders.ready[0]?.instance.card;
    if (!card) return undefined;
    const { name, media } = card;
    // From here on it keeps to this model's encoders.
    this.options.model = name;
    const fingerprint = `processor-${media.map(mediaName).join("-")}`;
    this.#card = {
      name,
      media,
      input: ModelInput.TEXT,
      kinds: [ModelKind.CHAT],
      resumable: true,
      features: [Feature.CONTINUE_FINAL_MESSAGE],
      fingerprint,
      engine: "processor",
    };
    return this.#card;
  }

  readonly encodePrompt: PromptEncoder = async (start, model, signal) => {
    if (start.input.case !== "chat") return encodeTextPrompt(start, model, signal);
    const files = filesOf(start.input.value.messages, start.traceparent);
    if (files.length === 0) return buildMediaPrompt(start, new Map(), model, this.options.template);
    this.#check(files.map(({ media }) => media.kind));
    this.#encoding++;
    try {
      const encoded = await this.#encodeFiles(files, model.contextLength, signal);
      return await buildMediaPrompt(start, encoded, model, this.options.template);
    } finally {
      this.#encoding--;
    }
  };

  /** Gives each request a signal that aborts at its end too, which is when its embeddings stop counting. */
  static scoped(handler: GenerateHandler): GenerateHandler {
    return async function* (start, { signal }) {
      const scope = new AbortController();
      setMaxListeners(0, scope.signal);
      const stopListening = onAbort(signal, () => scope.abort(signal.reason));
      try {
        yield* handler(start, scope);
      } finally {
        stopListening();
        scope.abort();
      }
    };
  }

  /** Stops at the first file that is too many, since each may take the encoder seconds. */
  async #encodeFiles(files: readonly ChatFile[], contextLength: number, signal: AbortSignal): Promise<EncodedFiles> {
    const encoded = new Map<Media, EncodeResponse>();
    let [bytes, rows] = [0, 0];
    for (const chatFile of files) {
      const file = await this.#encodeFile(chatFile, signal);
      encoded.set(chatFile.media, file);
      const size = file.embeddings.length;
      this.#heldBytes += size;
      onAbort(signal, () => {
        this.#heldBytes -= size;
      });
      bytes += size;
      rows += rowsOf(file);
      if (rows >= contextLength) {
        const message = `messages must hold media that fits a context of ${contextLength} tokens, got ${rows}`;
        throw contextExceeded("messages", message, { promptTokens: rows, contextLength, isLowerBound: true });
      }
      if (bytes > MAX_EMBEDDING_BYTES)
        throw invalid("messages", `must give at most ${MAX_EMBEDDING_BYTES} bytes of embeddings`, bytes);
    }
    return encoded;
  }

  #check(kinds: readonly MediaKind[]): void {
    const { name = "", media = [] } = this.#card ?? {};
    if (kinds.length > MAX_FILES) throw invalid("messages", `must hold at most ${MAX_FILES} files`, kinds.length);
    if (!media.includes(kinds[0]!))
      throw invalid("messages", `must hold only media that ${quote(name)} takes`, mediaName(kinds[0]!));
    const atLimit = (limit: string): Error =>
      new StatorError(Code.ResourceExhausted, `the processor is at its limit of ${limit}`);
    if (this.#heldBytes >= MAX_HELD_BYTES) throw atLimit(`${MAX_HELD_BYTES} bytes of embeddings`);
    if (this.#encoding >= MAX_REQUESTS_ENCODING) throw atLimit(`${MAX_REQUESTS_ENCODING} requests with media`);
  }

  /** A URL is fetched every time, since only its content says whether it is the same file. */
  async #encodeFile({ media, field, traceparent }: ChatFile, signal: AbortSignal): Promise<EncodeResponse> {
    const { kind, source } = media;
    const { fetch } = this.options;
    try {
      const data = source.case === "url" ? await fetchMedia(source.value, fetch, signal) : source.value!;
      if (data.length > fetch.maxBytes)
        throw invalid("the file", `must have at most ${fetch.maxBytes} bytes (--media-max-bytes)`, data.length);
      return await this.#encoders.encode(kind, data, signal, traceparent);
    } catch (cause) {
      const { code, message } = StatorError.from(cause);
      // A missing ffmpeg is the operator's to mend, and no other encoder will do better.
      if (code !== Code.InvalidArgument && code !== Code.FailedPrecondition) throw cause;
      throw new StatorError(code === Code.InvalidArgument ? code : Code.Unimplemented, `${field}: ${message}`, {
        field,
        cause,
      });
    }
  }
}

function filesOf(messages: readonly ChatMessage[], traceparent: string): ChatFile[] {
  return messages.flatMap(({ parts }, turn) =>
    parts.flatMap(({ part }, index) =>
      part.case === "media" ? [{ media: part.value, field: `messages[${turn}].content[${index}]`, traceparent }] : [],
    ),
  );
}
