import { randomBytes } from "node:crypto";
import { StatorError } from "../../common/stator-error.js";
import { FinishReason, type Start } from "../../gen/stator/v1/generate_pb.js";
import type { OutputInit } from "../../rpc/generate/types.js";
import type { StreamEncoder, WholeEncoder } from "../dialect.js";
import { type BlockHead, type BlockOptions, type BlockSink, BlockWriter } from "./block-writer.js";
import { errorBody } from "./errors.js";

type Finish = NonNullable<OutputInit["finish"]>;

interface AnswerOptions extends BlockOptions {
  /** With `max_tokens: 0`, the message has no content. */
  onlyWarmsCache: boolean;
}

const EMPTY_BLOCKS = { text: { text: "" }, thinking: { thinking: "", signature: "" }, tool_use: { input: {} } };
const DELTAS = {
  text: '"type":"text_delta","text"',
  thinking: '"type":"thinking_delta","thinking"',
  tool_use: '"type":"input_json_delta","partial_json"',
};

/** Writes blocks as events. */
class EventSink implements BlockSink {
  #events = "";
  #index = -1;
  /** A delta's event as far as its piece, made once for each block. */
  #deltaHead = "";

  send(type: string, fields?: object): void {
    this.#events += `event: ${type}\ndata: ${JSON.stringify({ type, ...fields })}\n\n`;
  }

  take(): string {
    const events = this.#events;
    this.#events = "";
    return events;
  }

  start(head: BlockHead): void {
    const index = ++this.#index;
    this.send("content_block_start", { index, content_block: { ...head, ...EMPTY_BLOCKS[head.type] } });
    const data = `{"type":"content_block_delta","index":${index},"delta":{${DELTAS[head.type]}:`;
    this.#deltaHead = ["event: content_block_delta\ndata: ", data].join("");
  }

  add(piece: string): void {
    this.#events += `${this.#deltaHead}${JSON.stringify(piece)}}}\n\n`;
  }

  stop(signature?: string): void {
    const index = this.#index;
    if (signature) this.send("content_block_delta", { index, delta: { type: "signature_delta", signature } });
    this.send("content_block_stop", { index });
  }
}

/** Gathers blocks as JSON. A tool's input stays text, which keeps its keys in order and its numbers exact. */
class JsonSink implements BlockSink {
  readonly blocks: string[] = [];
  #head: BlockHead = { type: "text" };
  #content = "";

  start(head: BlockHead): void {
    this.#head = head;
    this.#content = "";
  }

  add(piece: string): void {
    this.#content += piece;
  }

  stop(signature?: string): void {
    const head = this.#head;
    if (head.type === "tool_use") this.blocks.push(withMember(head, "input", this.#content));
    else this.blocks.push(JSON.stringify({ ...head, [head.type]: this.#content, signature }));
  }
}

export function streamEncoder(start: Start, options: AnswerOptions): StreamEncoder {
  const sink = new EventSink();
  const blocks = new BlockWriter(sink, options);
  let hasBegun = false;
  const begin = (first: OutputInit): void => {
    const usage = usageOf({ promptTokens: first.promptTokens, cachedTokens: first.cachedTokens });
    sink.send("message_start", { message: { ...envelope(start, first), content: [], ...UNFINISHED, usage } });
    hasBegun = true;
  };
  return {
    encode(output) {
      if (!hasBegun) begin(output);
      const ending = advance(blocks, output, start, options);
      if (ending) sink.send("message_delta", ending);
      return sink.take();
    },
    keepAlive() {
      // The counts are not known yet. Clients take them from message_delta.
      if (!hasBegun) begin({});
      sink.send("ping");
      return sink.take();
    },
    end() {
      sink.send("message_stop");
      return sink.take();
    },
    fail(error) {
      sink.send("error", errorBody(StatorError.from(error), start.requestId));
      return sink.take();
    },
  };
}

export function wholeEncoder(start: Start, options: AnswerOptions): WholeEncoder {
  const sink = new JsonSink();
  const blocks = new BlockWriter(sink, { hidesThinking: options.hidesThinking });
  let message: object | undefined;
  return {
    add(output) {
      const { text = "", reasoning = "", toolCalls = [] } = output;
      message ??= envelope(start, output);
      const ending = advance(blocks, output, start, options);
      if (ending) message = { ...message, ...ending.delta, usage: ending.usage };
      let length = text.length + reasoning.length;
      for (const call of toolCalls) length += (call.name?.length ?? 0) + (call.arguments?.length ?? 0);
      return length;
    },
    end: () => withMember(message!, "content", `[${sink.blocks.join(",")}]`),
  };
}

const UNFINISHED = { stop_reason: null, stop_sequence: null, stop_details: null };

/** The model has the name that the client asked for, since a ping may have to begin the message before any output. */
function envelope({ model }: Start, first: OutputInit): object {
  // Not the request's id, which a client or a proxy may set and repeat.
  const id = `msg_${randomBytes(12).toString("hex")}`;
  return { id, type: "message", role: "assistant", model: model || (first.route?.model ?? "") };
}

/** Writes an output's blocks. For the last output, it gives the fields of `message_delta`. */
function advance(
  blocks: BlockWriter,
  output: OutputInit,
  start: Start,
  { onlyWarmsCache }: AnswerOptions,
): { delta: object; usage: object } | undefined {
  const { finish } = output;
  if (!onlyWarmsCache) blocks.push(output);
  if (!finish) return undefined;
  if (!onlyWarmsCache) return { delta: endMessage(blocks, finish, start), usage: usageOf(finish.usage) };
  return { delta: { ...UNFINISHED, stop_reason: "max_tokens" }, usage: { ...usageOf(finish.usage), output_tokens: 0 } };
}

/** Writes the last blocks, and says why the answer ended. */
function endMessage(blocks: BlockWriter, { reason, stopString, usage }: Finish, { maxTokens }: Start): object {
  const isWhole = reason === FinishReason.TOOL_CALLS || (reason !== FinishReason.LENGTH && !stopString);
  blocks.end(!isWhole);
  if (isWhole) return { ...UNFINISHED, stop_reason: blocks.hasCalls ? "tool_use" : "end_turn" };
  if (reason !== FinishReason.LENGTH) return { ...UNFINISHED, stop_reason: "stop_sequence", stop_sequence: stopString };
  const isContextFull = (usage?.completionTokens ?? 0) < (maxTokens ?? Number.POSITIVE_INFINITY);
  return { ...UNFINISHED, stop_reason: isContextFull ? "model_context_window_exceeded" : "max_tokens" };
}

/** The three kinds of input token add up to the prompt. */
function usageOf(
  usage: Partial<Record<"promptTokens" | "cachedTokens" | "completionTokens", number | undefined>> = {},
): object {
  const { promptTokens = 0, cachedTokens = 0, completionTokens = 0 } = usage;
  const cached = Math.min(cachedTokens, promptTokens);
  return {
    input_tokens: promptTokens - cached,
    cache_creation_input_tokens: 0,
    cache_read_input_tokens: cached,
    output_tokens: completionTokens,
  };
}

/** The JSON of an object, with one more member whose value is JSON already. */
function withMember(object: object, key: string, json: string): string {
  return `${JSON.stringify(object).slice(0, -1)},"${key}":${json}}`;
}
