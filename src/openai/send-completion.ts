import { once } from "node:events";
import { type OutputInit, routeHeaders } from "../rpc/generate-types.js";
import { errorBody } from "../rpc/http-errors.js";
import { sendJson } from "../rpc/http-json.js";
import type { HttpResponse } from "../rpc/http-types.js";
import type { CompletionRequest } from "./parse-request.js";
import { type CompletionRoute, finishReason, usageBody } from "./response-shapes.js";

export interface Completion {
  route: CompletionRoute;
  request: CompletionRequest;
  outputs: AsyncIterable<OutputInit>;
  signal: AbortSignal;
}

export async function sendWhole(response: HttpResponse, completion: Completion): Promise<void> {
  const { route, outputs } = completion;
  let first: OutputInit | undefined;
  let text = "";
  for await (const output of outputs) {
    first ??= output;
    text += output.text ?? "";
    if (!output.finish) continue;
    const choice = { index: 0, ...route.whole(text), logprobs: null, finish_reason: finishReason(output.finish) };
    const body = { ...envelope(completion, route.object, first), choices: [choice], usage: usageBody(output.finish) };
    sendJson(response, 200, body, routeHeaders(first.route));
  }
}

/** Headers wait for the first token, so that until then a failure is thrown and can have its own status. */
export async function sendStream(response: HttpResponse, completion: Completion): Promise<void> {
  const { route, request, outputs, signal } = completion;
  const tail = request.includeUsage ? ',"usage":null}\n\n' : "}\n\n";
  let head = "";
  const chunk = (content: string, reason = "null"): string =>
    `${head}[{"index":0,${content},"logprobs":null,"finish_reason":${reason}}]${tail}`;
  try {
    for await (const output of outputs) {
      let events = "";
      if (head === "") {
        head = `data: ${JSON.stringify(envelope(completion, route.chunkObject, output)).slice(0, -1)},"choices":`;
        response.writeHead(200, { ...routeHeaders(output.route), ...EVENT_STREAM_HEADERS });
        if (route.opening) events += chunk(route.opening);
      }
      if (output.text) events += chunk(route.piece(output.text));
      if (output.finish) {
        events += chunk(route.closing, `"${finishReason(output.finish)}"`);
        if (request.includeUsage) events += `${head}[],"usage":${JSON.stringify(usageBody(output.finish))}}\n\n`;
        response.end(`${events}data: [DONE]\n\n`);
      } else if (events !== "" && !response.write(events)) {
        await once(response, "drain", { signal });
      }
    }
  } catch (error) {
    if (head === "") throw error;
    response.end(`data: ${JSON.stringify(errorBody(signal.aborted ? signal.reason : error))}\n\n`);
  }
}

const EVENT_STREAM_HEADERS = {
  "content-type": "text/event-stream; charset=utf-8",
  "cache-control": "no-cache",
  // Otherwise nginx holds tokens back until its buffer is full.
  "x-accel-buffering": "no",
};

function envelope({ route, request }: Completion, object: string, first: OutputInit): object {
  const id = route.idPrefix + request.start.requestId;
  return { id, object, created: Math.floor(Date.now() / 1000), model: first.route?.model };
}
