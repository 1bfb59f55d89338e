import { ConnectError } from "@connectrpc/connect";
import { Code, messageOf, StatorError } from "../common/stator-error.js";
import type { Logger } from "./logger.js";

/** An error may pass several places that log, such as the gateway and then its HTTP route. */
const logged = new WeakSet<Error>();

/** Logs a bug once, with its stack. A StatorError is no bug, unless it is INTERNAL or DATA_LOSS and has a cause. */
export function logUnexpected(logger: Logger, error: unknown, fields: Record<string, unknown> = {}): void {
  if (error instanceof Error) {
    if (logged.has(error) || isRpcStatus(error)) return;
    logged.add(error);
  }
  if (!(error instanceof StatorError)) {
    logger.error({ ...fields, stack: (error as Error | undefined)?.stack }, `unexpected error: ${messageOf(error)}`);
  } else if ((error.code === Code.Internal || error.code === Code.DataLoss) && error.cause !== undefined) {
    logUnexpected(logger, error.cause, fields);
  }
}

/** A status that a handler chose, or that grpc-js received from a peer, which logs its own bugs. */
function isRpcStatus(error: Error): boolean {
  return error instanceof ConnectError || ("details" in error && "metadata" in error);
}
