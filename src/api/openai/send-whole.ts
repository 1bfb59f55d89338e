import { invalid } from "../../common/stator-error.js";
import { sendJsonText } from "../../http/json.js";
import type { HttpResponse } from "../../http/types.js";
import { type OutputInit, routeHeaders } from "../../rpc/generate/types.js";
import { type Completion, failureOf } from "./completion.js";
import { envelope, type Finish, finishReason, scoreWriters, usageOf, type WholeAnswer } from "./response-shapes.js";

/** Many long choices with their likeliest tokens would otherwise take gigabytes. In characters. */
const MAX_WHOLE_LENGTH = 128 * 1024 * 1024;

export async function sendWhole(response: HttpResponse, completion: Completion): Promise<void> {
  const { route, request, outputs } = completion;
  const answers = request.starts.map((): WholeAnswer => ({ text: "", reasoning: "", calls: new Map() }));
  const scores = scoreWriters(route, request);
  const finishes: Finish[] = [];
  let first: OutputInit | undefined;
  let length = 0;
  try {
    for await (const output of outputs) {
      const { choice = 0 } = output;
      first ??= output;
      length += append(answers[choice]!, output) + (scores?.[choice]?.add(output) ?? 0);
      if (length > MAX_WHOLE_LENGTH) {
        throw invalid("stream", `must be true for a response of over ${MAX_WHOLE_LENGTH} characters`, false);
      }
      if (output.finish) finishes[choice] = output.finish;
    }
  } catch (error) {
    throw failureOf(completion, error);
  }
  const choices = answers.map((answer, index) => {
    const ending = `"logprobs":${scores?.[index]?.take() ?? null},"finish_reason":${finishReason(finishes[index]!)}`;
    return `{"index":${index},${route.whole(answer)},${ending}}`;
  });
  const body = `${envelope(route, request, first!)}[${choices}],"usage":${usageOf(finishes, request.n)}}`;
  sendJsonText(response, 200, body, routeHeaders(first!.route));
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
