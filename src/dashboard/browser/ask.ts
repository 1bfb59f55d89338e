import type { WorkersView } from "../dashboard-state.js";
import { call, reasonOf } from "./api.js";
import { chatChunks } from "./chat-stream.js";
import { type Answer, addChunk, messagesOf, type Turn } from "./conversation.js";

const WORKERS_INTERVAL_MS = 400;
const WORKERS_TIMEOUT_MS = 5000;

/** Fills in the answer of the last turn, through the gateway's OpenAI route. It never throws. */
export async function ask(turns: readonly Turn[], signal: AbortSignal, onChange: () => void): Promise<void> {
  const { model, answer } = turns.at(-1)!;
  const startedAt = performance.now();
  const body = { model, messages: messagesOf(turns), stream: true, stream_options: { include_usage: true } };
  try {
    const response = await call("v1/chat/completions", signal, body);
    // Headers come with the first token, or before it with a keep-alive, and then name no worker.
    const worker = response.headers.get("x-stator-worker");
    if (worker) answer.workers = [worker];
    void followWorkers(response.headers.get("x-request-id") ?? "", answer, onChange);
    for await (const chunk of chatChunks(response)) {
      answer.firstTokenMs ??= performance.now() - startedAt;
      addChunk(answer, chunk);
      onChange();
    }
    answer.state = "done";
  } catch (error) {
    answer.state = signal.aborted ? "stopped" : "failed";
    if (!signal.aborted) answer.problem = reasonOf(error);
  }
}

/** OpenAI's stream does not say when an answer moves to another worker. The last look comes after its end. */
async function followWorkers(requestId: string, answer: Answer, onChange: () => void): Promise<void> {
  for (let isLast = false; !isLast; ) {
    await new Promise((resolve) => setTimeout(resolve, WORKERS_INTERVAL_MS));
    isLast = answer.state !== "running";
    const { workers }: WorkersView = await call(
      `v1/dashboard/workers/${requestId}`,
      AbortSignal.timeout(WORKERS_TIMEOUT_MS),
    )
      .then((response) => response.json())
      .catch(() => ({ workers: [] }));
    if (workers.length === 0 || workers.join() === answer.workers.join()) continue;
    answer.workers = workers;
    onChange();
  }
}
