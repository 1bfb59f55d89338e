import { randomBytes } from "node:crypto";
import { type AnswerPieces, PieceQueue, type ToolCallPiece } from "../answer/piece-queue.js";
import type { OutputInit } from "../rpc/generate/types.js";

/** Joins what a batch of tokens gave into as few outputs as keep its order. Each has the ids of its own tokens. */
export class OutputBatch {
  readonly #pieces = new PieceQueue();
  #tokenIds: number[] | undefined;
  #closed: OutputInit[] | undefined;

  add(pieces: AnswerPieces, token?: number): void {
    if (this.#pieces.wouldSplit(pieces)) this.#split();
    this.#pieces.add(pieces);
    if (token === undefined) return;
    // A push to an empty array would reserve room for 17.
    if (this.#tokenIds) this.#tokenIds.push(token);
    else this.#tokenIds = [token];
  }

  /**
   * Adds all that the end of an answer released. `token`, which ended it, goes in the last output, since an answer
   * cannot be resumed after it. Other outputs of those stretches have no ids: a client resumes from before them.
   */
  addLast(stretches: readonly AnswerPieces[], token: number | undefined): void {
    if (stretches.length > 1 && this.#tokenIds) this.#split();
    for (const pieces of stretches) this.add(pieces, pieces === stretches.at(-1) ? token : undefined);
  }

  /** Nearly always one output, which then needs no array. */
  take(finish: OutputInit["finish"]): OutputInit | OutputInit[] {
    const last = this.#close();
    if (finish) last.finish = finish;
    const closed = this.#closed;
    this.#closed = undefined;
    return closed ? [...closed, last] : last;
  }

  #split(): void {
    this.#closed ??= [];
    this.#closed.push(this.#close());
  }

  #close(): OutputInit {
    const pieces = this.#pieces.take();
    if (pieces.toolCalls) pieces.toolCalls = pieces.toolCalls.map(withId);
    const output: OutputInit = pieces;
    output.tokenIds = this.#tokenIds ?? [];
    this.#tokenIds = undefined;
    return output;
  }
}

function withId(call: ToolCallPiece): ToolCallPiece & { id?: string } {
  return call.name === undefined ? call : { ...call, id: `call_${randomBytes(12).toString("hex")}` };
}
