import { StatorError } from "../../common/stator-error.js";
import { FinishReason, type Start } from "../../gen/stator/v1/generate_pb.js";
import type { OutputInit } from "../../rpc/generate/types.js";
import type { StreamEncoder, WholeEncoder } from "../dialect.js";
import { errorBody } from "./error-body.js";
import type { ResponseShape, WholeAnswer } from "./response-shapes.js";
import type { ScoreWriter } from "./score-writers.js";

type Finish = NonNullable<OutputInit["finish"]>;

/** `starts` has `n` choices for the first prompt, then `n` for the next. */
export function streamEncoder(shape: ResponseShape, starts: Start[], n: number, includeUsage: boolean): StreamEncoder {
  const tail = includeUsage ? ',"usage":null}\n\n' : "}\n\n";
  const scores = scoreWriters(shape, starts);
  const finishes: Finish[] = [];
  let head = "";
  const chunk = (choice: number, content: string, logprobs = "null", reason = "null"): string =>
    `${head}[{"index":${choice},${content},"logprobs":${logprobs},"finish_reason":${reason}}]${tail}`;
  return {
    encode(output) {
      const { choice = 0, finish } = output;
      let events = "";
      if (head === "") {
        // Joining makes one flat string, where a template makes a tree that every chunk would walk again.
        head = ["data: ", envelope(shape.idPrefix + starts[0]!.requestId, shape.chunkObject, output)].join("");
        if (shape.opening) for (const index of starts.keys()) events += chunk(index, shape.opening);
      }
      const piece = shape.piece(output);
      if (scores?.[choice]?.add(output)) events += chunk(choice, piece || shape.empty, scores[choice]!.take());
      else if (piece !== "") events += chunk(choice, piece);
      if (!finish) return events;
      finishes[choice] = finish;
      return events + chunk(choice, shape.empty, "null", finishReason(shape, finish));
    },
    end: () => `${includeUsage ? `${head}[],"usage":${usageOf(finishes, n)}}\n\n` : ""}data: [DONE]\n\n`,
    fail: (error) => `data: ${JSON.stringify(errorBody(StatorError.from(error)))}\n\n`,
  };
}

export function wholeEncoder(shape: ResponseShape, starts: Start[], n: number): WholeEncoder {
  const answers = starts.map((): WholeAnswer => ({ text: "", reasoning: "", calls: new Map() }));
  const scores = scoreWriters(shape, starts);
  const finishes: Finish[] = [];
  let first: OutputInit | undefined;
  return {
    add(output) {
      const { choice = 0, finish } = output;
      first ??= output;
      if (finish) finishes[choice] = finish;
      return append(answers[choice]!, output) + (scores?.[choice]?.add(output) ?? 0);
    },
    *end() {
      yield `${envelope(shape.idPrefix + starts[0]!.requestId, shape.object, first!)}[`;
      for (const [index, answer] of answers.entries()) {
        const ending = `"logprobs":${scores?.[index]?.take() ?? null},"finish_reason":${finishReason(shape, finishes[index]!)}`;
        yield `${index > 0 ? "," : ""}{"index":${index},${shape.whole(answer)},${ending}}`;
      }
      yield `],"usage":${usageOf(finishes, n)}}`;
    },
  };
}

/** The JSON of a response or a chunk, as far as its choices. */
function envelope(id: string, object: string, first: OutputInit): string {
  const fields = { id, object, created: Math.floor(Date.now() / 1000), model: first.route?.model };
  return `${JSON.stringify(fields).slice(0, -1)},"choices":`;
}

/** One for each choice, if the request asks for log probabilities. */
function scoreWriters({ Scores }: ResponseShape, starts: Start[]): ScoreWriter[] | undefined {
  return starts[0]!.logprobs === undefined ? undefined : starts.map(() => new Scores());
}

/** Returns how many characters that added. */
function append(answer: WholeAnswer, { promptText = "", text = "", reasoning = "", toolCalls }: OutputInit): number {
  answer.text += promptText + text;
  answer.reasoning += reasoning;
  let length = promptText.length + text.length + reasoning.length;
  for (const { index = 0, id = "", name = "", arguments: piece = "" } of toolCalls ?? []) {
    const call = answer.calls.get(index) ?? { id, name, arguments: "" };
    call.arguments += piece;
    answer.calls.set(index, call);
    length += id.length + name.length + piece.length;
  }
  return length;
}

/** As JSON. */
function finishReason({ callsReason = '"tool_calls"' }: ResponseShape, { reason }: Finish): string {
  if (reason === FinishReason.TOOL_CALLS) return callsReason;
  return reason === FinishReason.LENGTH ? '"length"' : '"stop"';
}

/** As JSON, from the finish of each choice. A prompt counts once, however many choices it has. */
function usageOf(finishes: readonly Finish[], n: number): string {
  let [prompt, completion, cached] = [0, 0, 0];
  for (const [choice, { usage }] of finishes.entries()) {
    completion += usage?.completionTokens ?? 0;
    if (choice % n !== 0) continue;
    prompt += usage?.promptTokens ?? 0;
    cached += usage?.cachedTokens ?? 0;
  }
  return JSON.stringify({
    prompt_tokens: prompt,
    completion_tokens: completion,
    total_tokens: prompt + completion,
    prompt_tokens_details: { cached_tokens: cached },
  });
}
