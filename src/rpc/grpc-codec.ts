import { create, type DescMessage, type DescMethod, fromBinary, isMessage, toBinary } from "@bufbuild/protobuf";
import { Metadata, type MethodDefinition } from "@grpc/grpc-js";
import { StatorError } from "../common/stator-error.js";
import { GenerateRequestSchema, GenerateResponseSchema } from "../gen/stator/v1/generate_pb.js";
import { decodeGenerateResponse, encodeGenerateRequest } from "./generate/codec.js";

export const MAX_MESSAGE_BYTES = 64 * 1024 * 1024;

/** Names the instance that a call is meant for, since a dead instance's port may soon be another's. */
export const INSTANCE_HEADER = "stator-instance";

/** Describes a protobuf-es method to grpc-js. */
export function methodDefinition(method: DescMethod): MethodDefinition<unknown, unknown> {
  const { methodKind, input, output } = method;
  return {
    path: `/${method.parent.typeName}/${method.name}`,
    requestStream: methodKind === "client_streaming" || methodKind === "bidi_streaming",
    responseStream: methodKind === "server_streaming" || methodKind === "bidi_streaming",
    requestSerialize: (message) => encode(input, message),
    requestDeserialize: (bytes) => fromBinary(input, bytes),
    responseSerialize: (message) => encode(output, message),
    responseDeserialize:
      output === GenerateResponseSchema ? decodeGenerateResponse : (bytes) => fromBinary(output, bytes),
  };
}

function encode(schema: DescMessage, init: unknown): Buffer {
  const message = create(schema, init as Record<string, unknown>);
  const bytes = isMessage(message, GenerateRequestSchema) ? encodeGenerateRequest(message) : toBinary(schema, message);
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);
}

export const REASON_TRAILER = "x-stator-error-reason";
export const FIELD_TRAILER = "x-stator-error-field";

/** What a failed call says beside its status. Either part may be a worker's, so it must be safe for a header. */
export function errorTrailers(error: unknown): Headers {
  const trailers = new Headers();
  if (!(error instanceof StatorError)) return trailers;
  const { reason = "", field = "", retryAfterSeconds } = error;
  if (retryAfterSeconds) trailers.set("retry-after", String(retryAfterSeconds));
  if (/^\w{1,64}$/.test(reason)) trailers.set(REASON_TRAILER, reason);
  if (/^[\w.[\]]{1,256}$/.test(field)) trailers.set(FIELD_TRAILER, field);
  return trailers;
}

export function toMetadata(headers: Headers): Metadata {
  const metadata = new Metadata();
  headers.forEach((value, name) => {
    metadata.add(name, value);
  });
  return metadata;
}

export function toHeaders(metadata: Metadata): Headers {
  const text = Object.entries(metadata.getMap()).filter((entry) => typeof entry[1] === "string");
  return new Headers(text as [string, string][]);
}
