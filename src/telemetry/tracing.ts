export type Attributes = Record<string, string | number | boolean | undefined>;

/** One timed part of a request. */
export interface Span {
  /** The W3C header that makes another process's spans its children. */
  readonly traceparent: string;
  child(name: string, attributes?: Attributes): Span;
  set(attributes: Attributes): void;
  /** `failure` must hold nothing of a user's text. Later calls do nothing. */
  end(failure?: string): void;
}

export interface Tracer {
  /** Begins this process's part of a request. Without a good `traceparent` it begins a new trace. */
  start(name: string, traceparent: string, attributes?: Attributes): Span;
  /** Sends what is left. */
  close(): Promise<void>;
}

/** This process's tracer. While there is none, `tracing.tracer?.start(...)` does not even build its arguments. */
export const tracing: { tracer?: Tracer | undefined } = {};
