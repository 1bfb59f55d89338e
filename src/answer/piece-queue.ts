/** A piece of a tool call. A call's first piece has its name. */
export interface ToolCallPiece {
  index: number;
  name?: string;
  arguments: string;
}

/** A stretch of an answer in which the model wrote reasoning, then text, then calls. Each may be missing. */
export interface AnswerPieces {
  text: string;
  reasoning?: string;
  toolCalls?: ToolCallPiece[];
}

/** Gathers the pieces of an answer into as few stretches as keep their order. */
export class PieceQueue {
  readonly #closed: AnswerPieces[] = [];
  #reasoning = "";
  #text = "";
  #toolCalls: ToolCallPiece[] | undefined;

  addReasoning(reasoning: string): void {
    if (reasoning === "") return;
    if (this.#text !== "" || this.#toolCalls) this.#closed.push(this.#takeOpen());
    this.#reasoning += reasoning;
  }

  addText(text: string): void {
    if (text === "") return;
    if (this.#toolCalls) this.#closed.push(this.#takeOpen());
    this.#text += text;
  }

  addCall(piece: ToolCallPiece): void {
    this.#toolCalls ??= [];
    const last = this.#toolCalls.at(-1);
    if (last?.index === piece.index) last.arguments += piece.arguments;
    else this.#toolCalls.push({ ...piece });
  }

  add({ reasoning = "", text, toolCalls }: AnswerPieces): void {
    this.addReasoning(reasoning);
    this.addText(text);
    if (toolCalls) for (const piece of toolCalls) this.addCall(piece);
  }

  /** Whether `add` would begin a new stretch. */
  wouldSplit({ reasoning, text }: AnswerPieces): boolean {
    return reasoning ? this.#text !== "" || !!this.#toolCalls : text !== "" && !!this.#toolCalls;
  }

  /** The oldest stretch, which is empty if there is none. */
  take(): AnswerPieces {
    return this.#closed.length > 0 ? this.#closed.shift()! : this.#takeOpen();
  }

  /** At least one stretch. */
  takeAll(): AnswerPieces[] {
    return [...this.#closed.splice(0), this.#takeOpen()];
  }

  #takeOpen(): AnswerPieces {
    const text = this.#text;
    const reasoning = this.#reasoning;
    const toolCalls = this.#toolCalls;
    this.#text = this.#reasoning = "";
    this.#toolCalls = undefined;
    return reasoning === "" && !toolCalls ? { text } : { text, reasoning, toolCalls: toolCalls ?? [] };
  }
}
