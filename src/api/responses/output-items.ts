import { isJsonObject } from "../../common/json.js";
import { encodeReasoning } from "../carried-reasoning.js";
import type { Item } from "./items.js";

export type ItemStatus = "in_progress" | "completed" | "incomplete";

/** An event's type after `response.`, and its own fields as JSON, each with a comma before it. */
export type ItemEvent = [type: string, fields: string];

/** An item of the answer while it grows. It gives JSON as text, since an event is made for every token. */
export interface OutputItem {
  readonly id: string;
  /** The events that follow `output_item.added`. */
  open(): ItemEvent[];
  /** `scores` are the JSON of log probabilities, with commas between them. */
  append(piece: string, scores: string): ItemEvent[];
  /** The events that come before `output_item.done`. */
  close(): ItemEvent[];
  json(status: ItemStatus): string;
  /** As a later turn takes it. */
  asInput(): Item;
}

const json = JSON.stringify;
const FIRST_PART = ',"content_index":0';

export class MessageItem implements OutputItem {
  #text = "";
  #scores = "";
  #hasPart = false;

  constructor(readonly id: string) {}

  open(): ItemEvent[] {
    this.#hasPart = true;
    return [["content_part.added", `${FIRST_PART},"part":${this.#part}`]];
  }

  append(piece: string, scores: string): ItemEvent[] {
    this.#text += piece;
    this.#scores += this.#scores && scores ? `,${scores}` : scores;
    return [["output_text.delta", `${FIRST_PART},"delta":${json(piece)},"logprobs":[${scores}]`]];
  }

  close(): ItemEvent[] {
    return [
      ["output_text.done", `${FIRST_PART},"text":${json(this.#text)},"logprobs":[${this.#scores}]`],
      ["content_part.done", `${FIRST_PART},"part":${this.#part}`],
    ];
  }

  json(status: ItemStatus): string {
    const content = this.#hasPart ? this.#part : "";
    return `{"id":"${this.id}","type":"message","status":"${status}","role":"assistant","content":[${content}]}`;
  }

  asInput(): Item {
    return { type: "message", id: this.id, role: "assistant", content: [{ type: "output_text", text: this.#text }] };
  }

  get #part(): string {
    return `{"type":"output_text","text":${json(this.#text)},"annotations":[],"logprobs":[${this.#scores}]}`;
  }
}

export class ReasoningItem implements OutputItem {
  #content: { type: "reasoning_text"; text: string }[] = [];

  /** If it is carried, it also has the text as `encrypted_content`. */
  constructor(
    readonly id: string,
    private readonly isCarried: boolean,
  ) {}

  open(): ItemEvent[] {
    this.#content = [{ type: "reasoning_text", text: "" }];
    return [["content_part.added", `${FIRST_PART},"part":${json(this.#content[0])}`]];
  }

  append(piece: string): ItemEvent[] {
    this.#content[0]!.text += piece;
    return [["reasoning_text.delta", `${FIRST_PART},"delta":${json(piece)}`]];
  }

  close(): ItemEvent[] {
    return [
      ["reasoning_text.done", `${FIRST_PART},"text":${json(this.#content[0]!.text)}`],
      ["content_part.done", `${FIRST_PART},"part":${json(this.#content[0])}`],
    ];
  }

  json(status: ItemStatus): string {
    const carried = this.isCarried && status !== "in_progress" ? encodeReasoning(this.#content[0]!.text) : undefined;
    return json({ ...this.asInput(), status, encrypted_content: carried });
  }

  asInput(): Item {
    return { id: this.id, type: "reasoning", summary: [], content: this.#content };
  }
}

export interface Call {
  id: string;
  call_id: string;
  name: string;
  namespace: string | undefined;
}

export class FunctionCallItem implements OutputItem {
  readonly id: string;
  protected arguments = "";

  constructor(protected readonly call: Call) {
    this.id = call.id;
  }

  open(): ItemEvent[] {
    return [];
  }

  append(piece: string): ItemEvent[] {
    this.arguments += piece;
    return [["function_call_arguments.delta", `,"delta":${json(piece)}`]];
  }

  close(): ItemEvent[] {
    return [["function_call_arguments.done", `,"name":${json(this.call.name)},"arguments":${json(this.arguments)}`]];
  }

  json(status: ItemStatus): string {
    return json({ ...this.asInput(), status });
  }

  asInput(): Item {
    return { type: "function_call", ...this.call, arguments: this.arguments };
  }
}

/** The model writes `{"input": TEXT}`. The text is sent in one piece, once all of that can be read. */
export class CustomCallItem extends FunctionCallItem {
  #input = "";

  override append(piece: string): ItemEvent[] {
    this.arguments += piece;
    return [];
  }

  override close(): ItemEvent[] {
    this.#input = inputIn(this.arguments);
    return [
      ["custom_tool_call_input.delta", `,"delta":${json(this.#input)}`],
      ["custom_tool_call_input.done", `,"input":${json(this.#input)}`],
    ];
  }

  override asInput(): Item {
    return { type: "custom_tool_call", ...this.call, input: this.#input };
  }
}

/** A model may give its one string another name. Anything else is passed on as written, for the tool to refuse. */
function inputIn(written: string): string {
  try {
    const parsed: unknown = JSON.parse(written);
    const values = isJsonObject(parsed) ? ("input" in parsed ? [parsed.input] : Object.values(parsed)) : [parsed];
    return values.length === 1 && typeof values[0] === "string" ? values[0] : written;
  } catch {
    return written;
  }
}
