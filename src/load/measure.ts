import { onAbort } from "../common/abort.js";
import { messageOf } from "../common/stator-error.js";
import { RequestFailure, type Target, type Usage } from "./targets/target.js";
import type { LoadRequest, Reply } from "./workloads/workload.js";

const MAX_MESSAGE_LENGTH = 300;

/** A request that was answered. Times are by `performance.now()`. */
export interface Success extends Usage {
  ok: true;
  dueAt: number;
  sentAt: number;
  firstTokenAt: number;
  lastTokenAt: number;
  endedAt: number;
  /** Whether the token counts are the client's own, for want of the server's. */
  estimated: boolean;
  /** Whether it has fewer tokens than were asked for. */
  short: boolean;
  worker: string | undefined;
}

export interface Failure {
  ok: false;
  dueAt: number;
  endedAt: number;
  kind: string;
  message: string;
}

export type Sample = Success | Failure;

export interface Measurement {
  sample: Sample;
  /** The times between the pieces of the answer, in milliseconds. */
  gaps: number[];
  /** Absent if the request failed. */
  reply?: Reply;
}

export interface MeasureOptions {
  dueAt: number;
  timeoutMs: number;
  ignoreEos: boolean;
  signal: AbortSignal;
}

/** Sends one request and times it. A failure is a result like any other. */
export async function measure(target: Target, request: LoadRequest, options: MeasureOptions): Promise<Measurement> {
  const { dueAt, timeoutMs, ignoreEos } = options;
  const cancel = new AbortController();
  const stopListening = onAbort(options.signal, () => cancel.abort());
  const timer = setTimeout(() => {
    cancel.abort(new RequestFailure("timeout", `the answer was not complete within ${timeoutMs} ms`));
  }, timeoutMs);
  const sentAt = performance.now();
  try {
    const { text, tokenIds, arrivals, usage, worker } = await target.send(request, {
      ignoreEos,
      signal: cancel.signal,
    });
    const outputTokens = usage?.outputTokens ?? (tokenIds.length || arrivals.length);
    const sample: Success = {
      ok: true,
      dueAt,
      sentAt,
      endedAt: performance.now(),
      ...(usage ?? { promptTokens: request.promptTokens, outputTokens, cachedTokens: undefined }),
      firstTokenAt: arrivals[0]!,
      lastTokenAt: arrivals.at(-1)!,
      estimated: !usage,
      short: usage !== undefined && outputTokens < request.maxTokens,
      worker: worker || undefined,
    };
    const gaps = arrivals.slice(1).map((time, index) => time - arrivals[index]!);
    return { sample, gaps, reply: { text, tokenIds, outputTokens } };
  } catch (thrown) {
    const error = cancel.signal.reason ?? thrown;
    const kind = error instanceof RequestFailure ? error.kind : "connection";
    const message = messageOf(error).slice(0, MAX_MESSAGE_LENGTH);
    return { sample: { ok: false, dueAt, endedAt: performance.now(), kind, message }, gaps: [] };
  } finally {
    clearTimeout(timer);
    stopListening();
  }
}
