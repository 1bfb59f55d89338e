import type { Siblings } from "../common/siblings.js";
import type { Start } from "../gen/stator/v1/generate_pb.js";
import type { ErrorBody, HttpRequest, HttpRoute, HttpRoutes } from "../http/types.js";
import type { RowsHandler } from "../rpc/embed/server.js";
import type { GenerateHandler } from "../rpc/generate/types.js";
import type { ModelBackend } from "../rpc/models.js";
import type { TranscribeHandler } from "../rpc/transcribe.js";
import type { FieldNames } from "./field-names.js";
import type { ChoiceOutput } from "./run-choices.js";

/** One HTTP API over Generate, such as OpenAI's. */
export interface Dialect extends Pick<HttpRoute, "errorStatus" | "requestIdHeader"> {
  /** Make each route that generates with `generateRoute`, and each that counts tokens with `countRoute`. */
  routes(backend: Backend): HttpRoutes;
  errorBody: ErrorBody;
  /** Whether a request to a path that an earlier dialect also has, such as /v1/models, is meant for this one. */
  claims?(request: HttpRequest): boolean;
}

/** What a dialect needs of a gateway. */
export interface Backend extends ModelBackend {
  generate: GenerateHandler;
  computeRows: RowsHandler;
  transcribe: TranscribeHandler;
  siblings?: Siblings | undefined;
}

/** What a dialect makes of a request's body. */
export interface ParsedRequest {
  /** One for each choice. The choices of a prompt share one `input` object. */
  starts: Start[];
  encoder: StreamEncoder | WholeEncoder;
  /** Sent with the answer. */
  headers?: Record<string, string> | undefined;
  /** About how many bytes the starts hold that did not come in the body, such as a stored conversation. */
  extraWeight?: number;
  /** Called only if that choice fails. */
  fieldNames(choice: number): FieldNames;
}

/** Writes one response as server-sent events. Each method gives any number of whole events. */
export interface StreamEncoder {
  encode(output: ChoiceOutput): string;
  /** After the last choice has finished. */
  end(): string;
  /** In place of `end`, for an error that comes after the status was sent. */
  fail(error: unknown): string;
  /** What to send in a silence, which may come before the first output. Without it, a comment is sent. */
  keepAlive?(): string;
}

/** Gathers one response that is not streamed. */
export interface WholeEncoder {
  /** Returns how many characters that added. */
  add(output: ChoiceOutput): number;
  /** The body, as JSON. One that may be long comes in pieces, each made when it is asked for. */
  end(): string | Iterable<string>;
}
