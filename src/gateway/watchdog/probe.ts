import { create } from "@bufbuild/protobuf";
import { awakeNow, setAwakeTimeout } from "../../common/awake-timer.js";
import { Code, StatorError } from "../../common/stator-error.js";
import { EmbedRequestSchema, RerankRequestSchema, Truncation } from "../../gen/stator/v1/embed_pb.js";
import { Priority } from "../../gen/stator/v1/generate_pb.js";
import { type ModelCard, ModelInput, ModelKind } from "../../gen/stator/v1/model_card_pb.js";
import type { Peer } from "../../mesh/peer.js";
import type { RowsRequest } from "../../request/embed-rules.js";
import { generates, takesKind } from "../../request/model-kinds.js";
import type { StartInit } from "../../rpc/generate/types.js";
import { callForPart } from "../embed/part-call.js";
import { transcribeSilence } from "../transcribe/transcribe-call.js";
import { PROBE_TOKENS, type Vitals } from "./vitals.js";

/** A worker that has lost a probe gets another after this long. */
const PROBE_TIMEOUT_MS = 120_000;
const QUESTION = "Count from one to ten.";
const GREEDY = { temperature: 0, topK: 0, topP: 1, minP: 0, seed: 0n };
const NO_PENALTIES = { presencePenalty: 0, frequencyPenalty: 0, repetitionPenalty: 1 };

/** The reason with which to abort a probe whose answer is no longer needed. */
export const ABANDONED = new StatorError(Code.Canceled, "the probe was abandoned");

export interface ProbeResult {
  /**
   * `full` says nothing either way. `failed` is an error from the worker, and `late` is no answer at all.
   * An `abandoned` probe would have taken longer than its `durationMs`.
   */
  outcome: "passed" | "full" | "failed" | "late" | "abandoned";
  durationMs: number;
  cause: string;
}

/** Asks a worker for a whole short answer, since one that gives a first token may still hang or crawl. */
export async function probe(worker: Peer, vitals: Vitals, call = new AbortController()): Promise<ProbeResult> {
  const startedAt = awakeNow();
  let count = 0;
  const report = vitals.watch({ promptTokens: 0, stalls: 0, received: () => count });
  const late = new StatorError(Code.DeadlineExceeded, `a probe had no answer within ${PROBE_TIMEOUT_MS} ms`);
  const timer = setAwakeTimeout(() => call.abort(late), PROBE_TIMEOUT_MS);
  let [outcome, cause]: [ProbeResult["outcome"], string] = ["passed", ""];
  try {
    const card = worker.instance.card!;
    if (generates(card)) {
      for await (const { tokenIds } of worker.generate(probeFor(card), call.signal)) {
        count += tokenIds.length || 1;
        // A worker that takes text may leave max_tokens to the gateway.
        if (count >= PROBE_TOKENS) break;
      }
    } else if (takesKind(card, ModelKind.TRANSCRIPTION)) await transcribeSilence(worker, card, call.signal);
    else await callForPart(worker, rowsProbeFor(card), [0], call);
  } catch (error) {
    const { code, message } = StatorError.from(error);
    if (call.signal.aborted) [outcome, cause] = [call.signal.reason === ABANDONED ? "abandoned" : "late", message];
    // A worker that finds fault with the question is still answering.
    else if (code !== Code.InvalidArgument && code !== Code.Unimplemented)
      [outcome, cause] = [code === Code.ResourceExhausted ? "full" : "failed", message];
  }
  timer.clear();
  report.end(outcome === "passed" ? "finished" : "cancelled");
  return { outcome, cause, durationMs: awakeNow() - startedAt };
}

function probeFor(card: ModelCard): StartInit {
  // This gateway's answers may all be paused for those of another, and the probe must not be.
  const start = { requestId: "probe", model: card.name, maxTokens: PROBE_TOKENS, priority: Priority.INTERACTIVE };
  if (card.input === ModelInput.TOKENS) {
    const input = { case: "tokens" as const, value: { ids: [1] } };
    return { ...start, input, ignoreEos: true, sampling: { ...GREEDY, ...NO_PENALTIES } };
  }
  if (!takesKind(card, ModelKind.CHAT)) return { ...start, input: { case: "text", value: QUESTION } };
  return { ...start, input: { case: "chat", value: { messages: [{ role: "user", content: QUESTION }] } } };
}

function rowsProbeFor(card: ModelCard): RowsRequest {
  const common = { requestId: "probe", model: card.name, truncation: Truncation.END };
  return takesKind(card, ModelKind.EMBEDDINGS)
    ? create(EmbedRequestSchema, { ...common, texts: [QUESTION] })
    : create(RerankRequestSchema, { ...common, query: QUESTION, documents: [QUESTION] });
}
