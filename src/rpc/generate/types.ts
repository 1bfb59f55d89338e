import { create, type DescMessage, type MessageInitShape, type MessageShape, toBinary } from "@bufbuild/protobuf";
import { Code, messageOf, StatorError } from "../../common/stator-error.js";
import {
  ErrorCode,
  type ErrorSchema,
  type OutputSchema,
  type Error as RequestError,
  type Start,
  type StartSchema,
} from "../../gen/stator/v1/generate_pb.js";
import { priorityName } from "../../request/flow.js";
import type { Caller } from "../admission.js";

/** A Start in which any field may be left out. */
export type StartInit = MessageInitShape<typeof StartSchema>;
/** An Output in which any field may be left out. */
export type OutputInit = MessageInitShape<typeof OutputSchema>;

export interface RequestContext {
  /** Aborts when the client cancels or leaves, at the request's deadline, and at the drain deadline. */
  signal: AbortSignal;
  /** On a public port: who sent it. */
  caller?: Caller | undefined;
  /** Whether it is a later choice of a request, for a prompt that an earlier one has too. */
  sharesPrompt?: boolean | undefined;
  /** The same object for all the choices of a request, which pass or fail a key's limit on tokens together. */
  choices?: { isAdmitted: boolean } | undefined;
}

/** What a gateway's own readers add. */
export interface AnswerContext extends RequestContext {
  /**
   * Sends an output at once, which spares the promises of yielding it, or says that it has no room. It may be offered
   * only what is neither first nor last, and only while the reader waits.
   */
  offer?: ((output: OutputInit) => boolean) | undefined;
}

/** Answers one request. Ending without a `finish` means STOP; throw a StatorError to choose the error's code. */
export type GenerateHandler = (start: Start, context: RequestContext) => AsyncIterable<OutputInit>;

export function toRequestError(error: unknown): MessageInitShape<typeof ErrorSchema> {
  const { code, message, field = "", reason = "", overflow, retryAfterSeconds = 0 } = StatorError.from(error);
  const details = { field, reason, overflow, retryAfterSeconds };
  return { code: code in ErrorCode ? (code as number) : ErrorCode.INTERNAL, message, ...details };
}

export function fromRequestError({
  code,
  message,
  field,
  reason,
  overflow,
  retryAfterSeconds: wait,
}: RequestError): StatorError {
  const options = {
    field: field || undefined,
    reason: reason || undefined,
    overflow,
    retryAfterSeconds: wait || undefined,
  };
  return new StatorError(code in Code ? (code as number) : Code.Internal, message, options);
}

/** A value that cannot be serialised would break the whole stream, and with it other people's requests. */
export function sendable<Schema extends DescMessage>(
  schema: Schema,
  init: MessageInitShape<Schema>,
  code: Code,
): MessageShape<Schema> {
  try {
    const message = create(schema, init);
    toBinary(schema, message);
    return message;
  } catch (cause) {
    throw new StatorError(code, `the ${schema.name} is not valid: ${messageOf(cause)}`, { cause });
  }
}

/** About how many bytes an output takes, on the wire or in a queue. */
export function outputSize(output: OutputInit): number {
  const { text = "", reasoning = "", promptText = "", tokenIds, toolCalls, logprobs, promptLogprobs } = output;
  let size = 64 + 3 * (text.length + reasoning.length + promptText.length) + 8 * (tokenIds?.length ?? 0);
  for (const call of toolCalls ?? []) size += 64 + 3 * (call.arguments?.length ?? 0);
  return size + sizeOfScores(logprobs) + sizeOfScores(promptLogprobs);
}

function sizeOfScores(scores: OutputInit["logprobs"]): number {
  return scores?.length ? 32 * scores.length * (1 + (scores.at(-1)!.top?.length ?? 0)) : 0;
}

/** Where a request went and why, for protocols that have response headers. */
export function routeHeaders(route: OutputInit["route"]): Record<string, string> {
  const { workerId = "", policy = "", overlapTokens = 0, cost = 0, prefillWorkerId, rank } = route ?? {};
  const { priority, queueMs = 0, queueDepth } = route ?? {};
  const reasons = [`policy=${policy}`, `overlap=${overlapTokens}`, `cost=${Math.round(cost)}`];
  if (rank !== undefined) reasons.push(`rank=${rank}`);
  if (prefillWorkerId) reasons.push(`prefill=${prefillWorkerId}`);
  if (priority) reasons.push(`priority=${priorityName(priority)}`);
  if (queueDepth) reasons.push(`queue_ms=${queueMs}`, `queue_depth=${queueDepth}`);
  return { "x-stator-worker": workerId, "x-stator-route": reasons.join(", ") };
}
