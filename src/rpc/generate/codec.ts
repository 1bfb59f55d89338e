// Fast paths for the two messages that a gateway handles most: a prompt of thousands of ids, and an output of a token
// or two. The protobuf library, which works by reflection, gives the same results and handles every other message.
import { create, fromBinary, toBinary } from "@bufbuild/protobuf";
import { BinaryReader, BinaryWriter, WireType } from "@bufbuild/protobuf/wire";
import {
  type GenerateRequest,
  GenerateRequestSchema,
  type GenerateResponse,
  GenerateResponseSchema,
  type Output,
  OutputSchema,
  StartSchema,
  TokensSchema,
} from "../../gen/stator/v1/generate_pb.js";

const tagOf = (field: { number: number }): number => (field.number << 3) | WireType.LengthDelimited;
const OUTPUTS = tagOf(GenerateResponseSchema.field.outputs);
const REQUEST_ID = tagOf(OutputSchema.field.requestId);
const TOKEN_IDS = tagOf(OutputSchema.field.tokenIds);
/** The bit in a byte of a varint that says that another byte follows. */
const MORE = 0x80;

export function encodeGenerateRequest(request: GenerateRequest): Uint8Array {
  const { command } = request;
  const input = command.case === "start" ? command.value.input : undefined;
  const ids = input?.case === "tokens" ? packIds(input.value.ids) : undefined;
  if (command.case !== "start" || input?.case !== "tokens" || !ids) return toBinary(GenerateRequestSchema, request);
  const start = new BinaryWriter().uint32(tagOf(GenerateRequestSchema.field.start)).fork();
  start.raw(toBinary(StartSchema, { ...command.value, input: { case: undefined } }));
  start.uint32(tagOf(StartSchema.field.tokens)).fork().uint32(tagOf(TokensSchema.field.ids)).bytes(ids);
  return start
    .raw(toBinary(TokensSchema, { ...input.value, ids: [] }))
    .join()
    .join()
    .finish();
}

/** Undefined if an id is not a uint32, so that the library gives the error. */
function packIds(ids: readonly number[]): Uint8Array | undefined {
  const bytes = Buffer.allocUnsafe(5 * ids.length);
  let length = 0;
  for (let index = 0; index < ids.length; index++) {
    let rest = ids[index]!;
    if (rest !== rest >>> 0) return undefined;
    for (; rest >= MORE; rest >>>= 7) bytes[length++] = rest | MORE;
    bytes[length++] = rest;
  }
  return bytes.subarray(0, length);
}

export function decodeGenerateResponse(bytes: Uint8Array): GenerateResponse {
  const response = create(GenerateResponseSchema);
  const reader = new BinaryReader(bytes);
  while (reader.pos < reader.len) {
    if (reader.uint32() !== OUTPUTS) return fromBinary(GenerateResponseSchema, bytes);
    const length = reader.uint32();
    const start = reader.pos;
    const end = start + length;
    if (end > reader.len) return fromBinary(GenerateResponseSchema, bytes);
    response.outputs.push(readPlainOutput(bytes, start, end) ?? fromBinary(OutputSchema, bytes.subarray(start, end)));
    reader.pos = end;
  }
  return response;
}

/** Undefined unless it is a short id in ASCII, then a few tokens, and nothing else. */
function readPlainOutput(bytes: Uint8Array, start: number, end: number): Output | undefined {
  if (end - start >= MORE || bytes[start] !== REQUEST_ID) return undefined;
  const idEnd = start + 2 + bytes[start + 1]!;
  if (idEnd + 2 >= end || bytes[idEnd] !== TOKEN_IDS || idEnd + 2 + bytes[idEnd + 1]! !== end) return undefined;
  let requestId = "";
  for (let at = start + 2; at < idEnd; at++) {
    if (bytes[at]! >= MORE) return undefined;
    requestId += String.fromCharCode(bytes[at]!);
  }
  const tokenIds: number[] = [];
  let id = 0;
  let shift = 0;
  for (let at = idEnd + 2; at < end; at++) {
    if (shift > 21) return undefined;
    id |= (bytes[at]! & ~MORE) << shift;
    shift += 7;
    if (bytes[at]! >= MORE) continue;
    tokenIds.push(id);
    id = 0;
    shift = 0;
  }
  if (shift > 0) return undefined;
  const $typeName = "stator.v1.Output";
  return {
    $typeName,
    requestId,
    tokenIds,
    text: "",
    cachedTokens: 0,
    reasoning: "",
    toolCalls: [],
    logprobs: [],
    promptLogprobs: [],
    promptText: "",
    promptTokens: 0,
  };
}
