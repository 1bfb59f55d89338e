import { once } from "node:events";
import { BodyWriter } from "../http/body-writer.js";
import { errorBody } from "../http/errors.js";
import type { HttpResponse } from "../http/types.js";
import { routeHeaders } from "../rpc/generate/types.js";
import { type Completion, failureOf } from "./openai/completion.js";
import { envelope, type Finish, finishReason, scoreWriters, usageOf } from "./openai/response-shapes.js";

/** How much of a batch's first answers is kept back while its other prompts wait for a worker. In characters. */
const MAX_HELD_LENGTH = 1024 * 1024;

const EVENT_STREAM_HEADERS = {
  "content-type": "text/event-stream; charset=utf-8",
  "cache-control": "no-cache",
  // Otherwise nginx holds tokens back until its buffer is full.
  "x-accel-buffering": "no",
};

/** Headers wait for a token of each prompt, so that until then a failure is thrown and can have its own status. */
export async function sendStream(response: HttpResponse, completion: Completion): Promise<void> {
  const { route, request, outputs, signal } = completion;
  const { starts, n, includeUsage } = request;
  const tail = includeUsage ? ',"usage":null}\n\n' : "}\n\n";
  const scores = scoreWriters(route, request);
  const body = new BodyWriter(response);
  const finishes: Finish[] = [];
  const begunPrompts = new Set<number>();
  let open = starts.length;
  let holding = true;
  let headers = {};
  let head = "";
  let events = "";
  const chunk = (choice: number, content: string, logprobs = "null", reason = "null"): string =>
    `${head}[{"index":${choice},${content},"logprobs":${logprobs},"finish_reason":${reason}}]${tail}`;
  try {
    for await (const output of outputs) {
      const { choice = 0, finish } = output;
      if (head === "") {
        // Joining makes one flat string, where a template makes a tree that every chunk would walk again.
        head = ["data: ", envelope(route, request, output)].join("");
        headers = { ...routeHeaders(output.route), ...EVENT_STREAM_HEADERS };
        if (route.opening) for (const index of starts.keys()) events += chunk(index, route.opening);
      }
      const piece = route.piece(output);
      if (scores?.[choice]?.add(output)) events += chunk(choice, piece || route.empty, scores[choice]!.take());
      else if (piece !== "") events += chunk(choice, piece);
      if (finish) {
        events += chunk(choice, route.empty, "null", finishReason(finish));
        finishes[choice] = finish;
        open--;
      }
      if (holding) {
        begunPrompts.add(Math.floor(choice / n));
        if (begunPrompts.size * n < starts.length && events.length < MAX_HELD_LENGTH) continue;
        response.writeHead(200, headers);
        holding = false;
      }
      if (open === 0) {
        if (includeUsage) events += `${head}[],"usage":${usageOf(finishes, n)}}\n\n`;
        body.end(`${events}data: [DONE]\n\n`);
      } else if (events !== "" && !body.write(events)) {
        await once(response, "drain", { signal });
      }
      events = "";
    }
  } catch (error) {
    if (holding) throw failureOf(completion, error);
    body.end(`data: ${JSON.stringify(errorBody(failureOf(completion, error)))}\n\n`);
  }
}
