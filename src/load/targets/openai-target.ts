import type { Readable } from "node:stream";
import { quote } from "../../common/stator-error.js";
import { CompletionStream } from "./completion-stream.js";
import { type HttpApi, textOf } from "./http-api.js";
import { RequestFailure, type Target, type TimedResponse } from "./target.js";

export function openAiSender(api: HttpApi, model: string): Target["send"] {
  return async ({ prompt, maxTokens }, { ignoreEos, signal }) => {
    const body = {
      model,
      ...(prompt.format === "chat"
        ? { messages: prompt.messages }
        : { prompt: prompt.format === "text" ? prompt.text : prompt.ids }),
      max_tokens: maxTokens,
      temperature: 0,
      stream: true,
      stream_options: { include_usage: true },
      ...(ignoreEos && { ignore_eos: true }),
    };
    const response = await api.post(prompt.format === "chat" ? "/chat/completions" : "/completions", body, signal);
    if (/^(application\/json|text\/html)/i.test(String(response.headers["content-type"]))) {
      throw new RequestFailure(
        "bad response",
        `the body must be an event stream, got ${quote(await textOf(response))}`,
      );
    }
    const answer = await readAnswer(response.body);
    return { ...answer, worker: response.headers["x-stator-worker"]?.toString() };
  };
}

/** Listens instead of iterating, which spares a promise for each token and stamps it as soon as it comes. */
function readAnswer(body: Readable): Promise<TimedResponse> {
  const stream = new CompletionStream();
  return new Promise((resolve, reject) => {
    const onData = (bytes: Buffer): void => {
      try {
        stream.push(bytes, performance.now());
        // The body flows on to its end, which keeps the connection for another request.
        if (stream.done) finish();
      } catch (error) {
        body.destroy(error as Error);
      }
    };
    const finish = (): void => {
      body.off("data", onData).off("end", finish);
      try {
        resolve(stream.end());
      } catch (error) {
        reject(error);
      }
    };
    body.on("data", onData).on("end", finish).on("error", reject);
  });
}
