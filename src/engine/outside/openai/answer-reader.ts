import { randomUUID } from "node:crypto";
import { Code, StatorError } from "../../../common/stator-error.js";
import { FinishReason, type ToolCall } from "../../../gen/stator/v1/generate_pb.js";
import type { OutputInit } from "../../../rpc/generate/types.js";

type Piece = Partial<Omit<ToolCall, "$typeName" | "$unknown">>;

interface CallPiece {
  index?: number;
  id?: string | null;
  function?: { name?: string | null; arguments?: string | null };
}

export interface Chunk {
  choices?: {
    text?: string | null;
    delta?: {
      content?: string | null;
      refusal?: string | null;
      reasoning?: string | null;
      reasoning_content?: string | null;
      tool_calls?: CallPiece[] | null;
    };
    finish_reason?: string | null;
  }[];
  usage?: {
    prompt_tokens?: number;
    completion_tokens?: number;
    prompt_tokens_details?: { cached_tokens?: number } | null;
  } | null;
}

const UNFINISHED = ["error", "abort", "content_filter"];

export const newCallId = (): string => `call_${randomUUID().replaceAll("-", "").slice(0, 24)}`;

/** Turns the chunks of one streamed answer into outputs. The last has the finish, and the server's own usage. */
export async function* readAnswer(chunks: AsyncIterable<Chunk>, maxTokens = Infinity): AsyncGenerator<OutputInit> {
  const calls = new CallNumbers();
  let [reason, usage, count]: [string | undefined, Chunk["usage"], number] = [undefined, undefined, 0];
  const last = { text: "", reasoning: "", toolCalls: [] as Piece[] };
  for await (const chunk of chunks) {
    const { text, delta, finish_reason: finishReason } = chunk.choices?.[0] ?? {};
    usage = chunk.usage ?? usage;
    reason = finishReason || reason;
    const output = {
      text: text ?? delta?.content ?? delta?.refusal ?? "",
      reasoning: delta?.reasoning_content ?? delta?.reasoning ?? "",
      toolCalls: (delta?.tool_calls ?? []).map((piece) => calls.number(piece)),
    };
    if (!output.text && !output.reasoning && output.toolCalls.length === 0) continue;
    // A gateway counts an output as a token, and would end the answer at the limit, before the usage had come.
    if (++count < maxTokens) yield output;
    else {
      last.text += output.text;
      last.reasoning += output.reasoning;
      last.toolCalls.push(...output.toolCalls);
    }
  }
  if (!reason) throw new StatorError(Code.Internal, "the engine ended an answer without finishing it");
  if (UNFINISHED.includes(reason))
    throw new StatorError(
      reason === "content_filter" ? Code.InvalidArgument : Code.Internal,
      `the engine ended the answer with the reason ${reason}`,
    );
  const stop = calls.count > 0 ? FinishReason.TOOL_CALLS : FinishReason.STOP;
  const counts = {
    promptTokens: usage?.prompt_tokens ?? 0,
    completionTokens: usage?.completion_tokens ?? count,
    cachedTokens: usage?.prompt_tokens_details?.cached_tokens ?? 0,
  };
  yield { ...last, finish: { reason: reason === "length" ? FinishReason.LENGTH : stop, usage: counts } };
}

/** Some servers give every call the index 0, and some give none an id. */
class CallNumbers {
  count = 0;
  readonly #open = new Map<number, { id: string; index: number }>();

  number({ index: theirs = 0, id, function: part }: CallPiece): Piece {
    const open = this.#open.get(theirs);
    const text = part?.arguments ?? "";
    if (open && (id ? id === open.id : !part?.name)) return { index: open.index, arguments: text };
    const call = { id: id || newCallId(), index: this.count++ };
    this.#open.set(theirs, call);
    return { ...call, name: part?.name ?? "", arguments: text };
  }
}
