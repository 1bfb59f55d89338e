import { randomBytes } from "node:crypto";
import { holdsJsonObject } from "../../common/json.js";
import type { OutputInit } from "../../rpc/generate/types.js";
import { encodeReasoning } from "../carried-reasoning.js";

/** A content block as it begins. */
export type BlockHead = { type: "text" | "thinking" } | { type: "tool_use"; id: string; name: string };

/** Takes an answer's content blocks, one after another. */
export interface BlockSink {
  start(head: BlockHead): void;
  /** More of the block's text, thinking or JSON. */
  add(piece: string): void;
  /** A thinking block has a signature. */
  stop(signature?: string): void;
}

export interface BlockOptions {
  hidesThinking: boolean;
  /** The tools whose input is passed on as it comes, at the risk that it stays unfinished. */
  eagerTools?: ReadonlySet<string>;
}

interface Call {
  type: "tool_use";
  name: string;
  /** What has not been written yet. */
  json: string;
  isWritten: boolean;
}

type Prose = { type: "text" | "thinking"; text: string };

/**
 * Turns outputs into content blocks. A call is held until it is whole, with all that follows it: `input` must be an
 * object, and a client may run the tool as soon as its block stops.
 */
export class BlockWriter {
  /** Whether a tool_use block has been written. */
  hasCalls = false;
  readonly #calls = new Map<number, Call>();
  /** Empty, or a call and what came after it. */
  #held: (Call | Prose)[] = [];
  /** Whether the first held call has grown since it was last found unfinished. */
  #hasGrown = false;
  #open: Prose["type"] | Call | undefined;
  /** What the client asked not to see. The signature carries it to the next turn. */
  #hiddenThinking = "";

  constructor(
    private readonly sink: BlockSink,
    private readonly options: BlockOptions,
  ) {}

  push({ reasoning, text, toolCalls }: OutputInit): void {
    if (reasoning) this.#enqueue({ type: "thinking", text: reasoning });
    if (text) this.#enqueue({ type: "text", text });
    for (const { index = 0, name = "", arguments: json = "" } of toolCalls ?? []) {
      const call = this.#calls.get(index);
      if (call) this.#extend(call, json);
      else this.#beginCall(index, { type: "tool_use", name, json, isWritten: false });
    }
  }

  /** `wasCut` is for an answer that the model did not end. */
  end(wasCut: boolean): void {
    for (const item of this.#held.splice(0)) {
      const isCutCall = wasCut && item.type === "tool_use" && !holdsJsonObject(item.json);
      this.#write(isCutCall ? { type: "text", text: `${item.name}(${item.json}` } : item);
    }
    // Claude Code takes a stream without a block for a broken one, and sends the request again.
    if (!this.#open) this.#start("text", { type: "text" });
    this.#stop();
  }

  #beginCall(index: number, call: Call): void {
    this.#calls.set(index, call);
    this.#enqueue(call);
    if (this.#held[0] !== call) return;
    this.#hasGrown = true;
    this.#releaseIfEager(call);
  }

  #extend(call: Call, json: string): void {
    if (json === "") return;
    if (!call.isWritten) {
      const wasBlank = call.json === "";
      call.json += json;
      this.#hasGrown ||= this.#held[0] === call;
      if (wasBlank) this.#releaseIfEager(call);
    } else if (this.#open === call) this.sink.add(json);
    else if (json.trim() !== "") this.#enqueue({ type: "text", text: json });
  }

  #releaseIfEager(call: Call): void {
    const isEager = this.options.eagerTools?.has(call.name) && call.json.startsWith("{");
    if (isEager && this.#held.length === 1) this.#writeCall(this.#held.pop() as Call, call.json);
  }

  #enqueue(item: Call | Prose): void {
    const held = this.#held;
    if (this.#hasGrown && held.length > 0) {
      const unfinished = held.findIndex((other) => other.type === "tool_use" && !holdsJsonObject(other.json));
      for (const whole of held.splice(0, unfinished < 0 ? held.length : unfinished)) this.#write(whole);
    }
    this.#hasGrown = false;
    if (held.length > 0 || item.type === "tool_use") held.push(item);
    else this.#write(item);
  }

  #write(item: Call | Prose): void {
    if (item.type === "tool_use") {
      this.#writeCall(item, asObject(item.json));
      return;
    }
    if (this.#open !== item.type) this.#start(item.type, { type: item.type });
    if (item.type === "thinking" && this.options.hidesThinking) this.#hiddenThinking += item.text;
    else this.sink.add(item.text);
  }

  #writeCall(call: Call, json: string): void {
    // A worker's own ids may repeat in a conversation, which Claude Code cannot bear.
    this.#start(call, { type: "tool_use", id: `toolu_${randomBytes(12).toString("hex")}`, name: call.name });
    this.sink.add(json);
    call.json = "";
    call.isWritten = this.hasCalls = true;
  }

  #start(open: Prose["type"] | Call, head: BlockHead): void {
    if (this.#open) this.#stop();
    this.#open = open;
    this.sink.start(head);
  }

  #stop(): void {
    this.sink.stop(this.#open === "thinking" ? encodeReasoning(this.#hiddenThinking) : undefined);
    this.#hiddenThinking = "";
  }
}

/** Arguments that are no object are wrapped in one, so that the client's own check can tell the model what is wrong. */
function asObject(json: string): string {
  if (json.trim() === "") return "{}";
  return holdsJsonObject(json) ? json : JSON.stringify({ invalid_input: json });
}
