import { invalid } from "../../common/stator-error.js";
import { FinishReason } from "../../gen/stator/v1/generate_pb.js";
import type { OutputInit } from "../../rpc/generate/types.js";
import { chatScoreJson } from "../openai/score-writers.js";
import { itemId } from "./item-ids.js";
import { ItemOrder, type Piece } from "./item-order.js";
import type { Item } from "./items.js";
import {
  CustomCallItem,
  FunctionCallItem,
  type ItemEvent,
  type ItemStatus,
  MessageItem,
  type OutputItem,
  ReasoningItem,
} from "./output-items.js";
import type { RequestBody } from "./request-body.js";
import { shownChoice } from "./tool-choice.js";
import { withoutHosted } from "./tool-definitions.js";
import type { Toolbox } from "./toolbox.js";

/** The last events of a stream each repeat all the log probabilities. In characters. */
const MAX_SCORES_LENGTH = 16 * 1024 * 1024;

type Status = ItemStatus | "failed";

/** A response while its answer arrives. Streamed and whole responses are both written by it, so they cannot differ. */
export class ResponseDraft {
  /** Gets each event about an item. */
  onEvent: ((...event: ItemEvent) => void) | undefined;
  /** The model that answers. Until one does, the one that was asked for. */
  #model: string;
  readonly #createdAt = secondsNow();
  readonly #done: { item: OutputItem; json: string }[] = [];
  #open: { kind: Piece["kind"]; item: OutputItem } | undefined;
  readonly #order = new ItemOrder(({ kind, text, call }) => this.#append(this.#itemFor(kind, call), text));
  #finish: OutputInit["finish"];
  #settings: string | undefined;
  #reasoningTokens = 0;
  /** Text may lag its tokens. These two wait until it shows which item they belong to. */
  #unplacedTokens = 0;
  #unplacedScores: string[] = [];
  #scoresLength = 0;

  constructor(
    private readonly id: string,
    private readonly body: RequestBody,
    private readonly toolbox: Toolbox,
    private readonly inputCount: number,
    private readonly onComplete: (output: Item[], json: string) => void,
  ) {
    this.#model = body.model ?? "";
  }

  get status(): ItemStatus {
    if (!this.#finish) return "in_progress";
    return this.#finish.reason === FinishReason.LENGTH ? "incomplete" : "completed";
  }

  noteModel({ route }: OutputInit): void {
    this.#model = route?.model || this.#model;
  }

  /** Returns about how many characters that added. */
  add({ reasoning = "", text = "", toolCalls = [], tokenIds = [], logprobs = [], finish }: OutputInit): number {
    let length = reasoning.length + text.length + this.#addScores(logprobs);
    this.#unplacedTokens += tokenIds.length;
    if (reasoning) {
      this.#reasoningTokens += this.#unplacedTokens;
      this.#order.push({ kind: "reasoning", text: reasoning });
    }
    if (text) this.#order.push({ kind: "text", text });
    for (const { index = 0, arguments: json = "", ...call } of toolCalls) {
      this.#order.push({ kind: index, text: json, call });
      length += json.length;
    }
    if (finish) this.#end(finish);
    return length;
  }

  /** The JSON of the finished response, which is stored before the client can ask for it. */
  complete(): string {
    const json = this.json(this.status);
    this.onComplete(
      this.#done.map(({ item }) => item.asInput()),
      json,
    );
    return json;
  }

  json(status: Status, error: { code: string; message: string } | null = null): string {
    const output = this.#done.map(({ json }) => json);
    if (this.#open) output.push(this.#open.item.json(status === "failed" ? "incomplete" : "in_progress"));
    const state = JSON.stringify({
      id: this.id,
      object: "response",
      created_at: this.#createdAt,
      completed_at: status === "completed" ? secondsNow() : null,
      status,
      model: this.#model,
      error,
      incomplete_details: status === "incomplete" ? { reason: "max_output_tokens" } : null,
      usage: this.#finish && this.#usage(this.#finish),
    });
    this.#settings ??= JSON.stringify(settingsOf(this.body));
    return `${state.slice(0, -1)},"output":[${output}],${this.#settings.slice(1)}`;
  }

  #usage({ usage }: NonNullable<OutputInit["finish"]>): object {
    const { promptTokens = 0, completionTokens = 0, cachedTokens = 0 } = usage ?? {};
    return {
      input_tokens: promptTokens,
      input_tokens_details: { cached_tokens: cachedTokens, cache_write_tokens: 0 },
      output_tokens: completionTokens,
      output_tokens_details: { reasoning_tokens: Math.min(this.#reasoningTokens, completionTokens) },
      total_tokens: promptTokens + completionTokens,
    };
  }

  #addScores(logprobs: NonNullable<OutputInit["logprobs"]>): number {
    const before = this.#scoresLength;
    for (const score of logprobs) {
      this.#unplacedScores.push(chatScoreJson(score));
      this.#scoresLength += this.#unplacedScores.at(-1)!.length;
    }
    if (this.#scoresLength <= MAX_SCORES_LENGTH) return this.#scoresLength - before;
    const rule = `must be lower for so long an answer, whose log probabilities pass ${MAX_SCORES_LENGTH} characters`;
    throw invalid("logprobs", rule, this.body.top_logprobs ?? 0);
  }

  #append(item: OutputItem, piece: string): void {
    const scores = this.#unplacedScores.join();
    this.#unplacedScores = [];
    this.#unplacedTokens = 0;
    if (piece !== "" || (scores !== "" && item instanceof MessageItem)) this.#emit(item, item.append(piece, scores));
  }

  #end(finish: NonNullable<OutputInit["finish"]>): void {
    this.#order.flush();
    // Clients look for a message, even in an answer that says nothing.
    if (!this.#open || this.#open.kind === "text") this.#append(this.#itemFor("text"), "");
    this.#finish = finish;
    this.#close(this.status);
  }

  #itemFor(kind: Piece["kind"], call?: Piece["call"]): OutputItem {
    if (this.#open?.kind === kind) return this.#open.item;
    this.#close("completed");
    const item = this.#newItem(kind, call);
    this.#open = { kind, item };
    this.onEvent?.("output_item.added", `,"output_index":${this.#done.length},"item":${item.json("in_progress")}`);
    this.#emit(item, item.open());
    return item;
  }

  #newItem(kind: Piece["kind"], { id: callId = "", name = "" }: Piece["call"] = {}): OutputItem {
    const idFor = (type: Item["type"]): string => itemId(type, this.id, this.inputCount + this.#done.length);
    if (kind === "text") return new MessageItem(idFor("message"));
    if (kind === "reasoning") {
      const { store, include } = this.body;
      return new ReasoningItem(
        idFor("reasoning"),
        store === false || !!include?.includes("reasoning.encrypted_content"),
      );
    }
    const tool = this.toolbox.find(name);
    const call = { call_id: callId, name: tool?.name ?? name, namespace: tool?.namespace };
    if (tool?.isCustom) return new CustomCallItem({ id: idFor("custom_tool_call"), ...call });
    return new FunctionCallItem({ id: idFor("function_call"), ...call });
  }

  #close(status: ItemStatus): void {
    if (!this.#open) return;
    const { item } = this.#open;
    this.#emit(item, item.close());
    const json = item.json(status);
    this.onEvent?.("output_item.done", `,"output_index":${this.#done.length},"item":${json}`);
    this.#done.push({ item, json });
    this.#open = undefined;
  }

  #emit({ id }: OutputItem, events: ItemEvent[]): void {
    for (const [type, fields] of events)
      this.onEvent?.(type, `,"item_id":"${id}","output_index":${this.#done.length}${fields}`);
  }
}

/** What a response repeats of its request. */
function settingsOf(body: RequestBody): object {
  return {
    instructions: body.instructions ?? null,
    previous_response_id: body.previous_response_id || null,
    store: body.store ?? true,
    background: false,
    tools: withoutHosted(body.tools),
    tool_choice: shownChoice(body.tool_choice),
    parallel_tool_calls: body.parallel_tool_calls ?? true,
    text: { format: body.text?.format ?? { type: "text" }, verbosity: body.text?.verbosity ?? "medium" },
    reasoning: { effort: body.reasoning?.effort ?? null, summary: null },
    max_output_tokens: body.max_output_tokens ?? null,
    temperature: body.temperature ?? null,
    top_p: body.top_p ?? null,
    top_logprobs: body.top_logprobs ?? 0,
    truncation: "disabled",
    metadata: body.metadata ?? {},
  };
}

function secondsNow(): number {
  return Math.floor(Date.now() / 1000);
}
