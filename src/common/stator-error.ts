import { Code } from "@connectrpc/connect";

export { Code };

/** The reason of every error that says that a prompt does not fit the context. */
export const CONTEXT_EXCEEDED = "context_length_exceeded";

/** The reason of every error that says that an API key is at one of its own limits. */
export const RATE_LIMITED = "rate_limit_exceeded";

/** The sizes behind `CONTEXT_EXCEEDED`, in tokens, for a dialect to put in its own words. */
export interface Overflow {
  promptTokens: number;
  contextLength: number;
  /** The prompt was refused before all of it was counted. */
  isLowerBound: boolean;
}

export interface StatorErrorOptions {
  /** The request field or option at fault, if there is one. */
  field?: string | undefined;
  /** Which failure of its kind this is, for a program to act on, such as `CONTEXT_EXCEEDED`. */
  reason?: string | undefined;
  /** With `CONTEXT_EXCEEDED`, unless the worker that refused the prompt gave no sizes. */
  overflow?: Overflow | undefined;
  /** With RESOURCE_EXHAUSTED, if it is known when there will be room. */
  retryAfterSeconds?: number | undefined;
  cause?: unknown;
}

/** An error meant for a user: its message stands alone, and its gRPC code decides the status on every protocol. */
export class StatorError extends Error {
  override readonly name = "StatorError";
  readonly code: Code;
  readonly field: string | undefined;
  readonly reason: string | undefined;
  readonly overflow: Overflow | undefined;
  readonly retryAfterSeconds: number | undefined;

  constructor(code: Code, message: string, options: StatorErrorOptions = {}) {
    super(message, options.cause === undefined ? undefined : { cause: options.cause });
    this.code = code;
    this.field = options.field;
    this.reason = options.reason;
    this.overflow = options.overflow;
    this.retryAfterSeconds = options.retryAfterSeconds;
  }

  /** The steps of `field`: `tools[2].name` is `["tools", 2, "name"]`. */
  get path(): (string | number)[] {
    return (this.field?.match(/[^.[\]]+/g) ?? []).map((step) => (/^\d+$/.test(step) ? Number(step) : step));
  }

  /** Keeps a StatorError as it is, and gives anything else `code`. */
  static from(error: unknown, code: Code = Code.Internal): StatorError {
    return error instanceof StatorError ? error : new StatorError(code, messageOf(error), { cause: error });
  }
}

export function pathText(path: readonly PropertyKey[]): string {
  const text = path.map((step) => (typeof step === "number" ? `[${step}]` : `.${String(step)}`)).join("");
  return text.replace(/^\./, "");
}

/** Bad input, in the one form that users see everywhere: `top_p must be at most 1, got 3`. */
export function invalid(field: string, rule: string, value: unknown): StatorError {
  return new StatorError(Code.InvalidArgument, `${field} ${rule}, got ${quote(value)}`, { field });
}

export function contextExceeded(field: string | undefined, message: string, overflow?: Overflow): StatorError {
  return new StatorError(Code.InvalidArgument, message, { field, reason: CONTEXT_EXCEEDED, overflow });
}

/** A known parameter that Stator cannot honour. */
export function unsupported(field: string, value: unknown): StatorError {
  return new StatorError(Code.Unimplemented, `${field} is not supported, got ${quote(value)}`, { field });
}

/** Runs `work`, and throws whatever it throws as "`fault`: the reason". */
export function orFail<Result>(code: Code, fault: string, work: () => Result): Result {
  try {
    return work();
  } catch (cause) {
    throw new StatorError(code, `${fault}: ${messageOf(cause)}`, { cause });
  }
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

const MAX_QUOTED_LENGTH = 80;

/** Shows a user's value on one short line, whatever it holds. */
export function quote(value: unknown): string {
  if (value === undefined) return "nothing";
  if (typeof value === "number" || typeof value === "bigint") return String(value);
  let text: string;
  try {
    text = JSON.stringify(typeof value === "string" ? value.slice(0, MAX_QUOTED_LENGTH) : value) ?? typeof value;
  } catch {
    // Nested too deeply to print.
    return Array.isArray(value) ? "an array" : "an object";
  }
  return text.length > MAX_QUOTED_LENGTH ? `${text.slice(0, MAX_QUOTED_LENGTH)}…` : text;
}
