import { type DescField, type DescMessage, ScalarType } from "@bufbuild/protobuf";
import { BinaryReader, WireType } from "@bufbuild/protobuf/wire";
import { MAX_JSON_DEPTH, measureJson, type ValueCount } from "../common/json.js";
import { Code, StatorError } from "../common/stator-error.js";
import { MAX_BODY_INTEGERS, MAX_BODY_VALUES } from "./request-limits.js";

// Parsing costs by the value, not by the byte: 16 MiB of `{}` takes seconds. So values are counted before any is made.

/** What a body will cost once it is parsed. Both are estimates. */
export interface BodyCost {
  /** Bytes of memory. */
  weight: number;
  /** Microseconds of parsing and checking. */
  work: number;
}

/** Throws if it has too many values. `name` is for that error. */
export function costOfJson(name: string, json: string): BodyCost {
  const count = measureJson(json);
  if (count.depth > MAX_JSON_DEPTH)
    throw new StatorError(Code.InvalidArgument, `${name} must nest at most ${MAX_JSON_DEPTH} levels deep, got more`);
  return costOf(name, json.length, count);
}

/** Throws a StatorError if it has too many values, and another error if it is malformed. */
export function costOfProtobuf(name: string, schema: DescMessage, bytes: Uint8Array): BodyCost {
  const count = { values: 0, integers: 0 };
  countFields(schema, new BinaryReader(bytes), bytes.length, count);
  return costOf(name, bytes.length, count);
}

function costOf(name: string, length: number, { values, integers }: ValueCount): BodyCost {
  const check = (count: number, most: number, unit: string): void => {
    if (count > most)
      throw new StatorError(Code.InvalidArgument, `${name} must have at most ${most} ${unit}, got ${count} or more`);
  };
  check(values, MAX_BODY_VALUES, "keys and values other than integers");
  check(integers, MAX_BODY_INTEGERS, "integers");
  return { weight: 3 * length + 100 * values + 8 * integers, work: 20 + length / 200 + values + integers / 10 };
}

const fieldsByNumber = new WeakMap<DescMessage, Map<number, DescField>>();

function countFields(schema: DescMessage, reader: BinaryReader, end: number, count: ValueCount): void {
  let fields = fieldsByNumber.get(schema);
  if (!fields) {
    fields = new Map(schema.fields.map((field) => [field.number, field]));
    fieldsByNumber.set(schema, fields);
  }
  while (reader.pos < end && count.values <= MAX_BODY_VALUES && count.integers <= MAX_BODY_INTEGERS) {
    const [number, wireType] = reader.tag();
    const field = fields.get(number);
    const isNumberList = field?.fieldKind === "list" && wireTypeOf(field) !== WireType.LengthDelimited;
    if (isNumberList) count.integers++;
    else count.values++;
    if (isNumberList && wireType === WireType.LengthDelimited) {
      count.integers += varintsIn(reader.bytes()) - 1;
      continue;
    }
    // The library reads a known field by its type, whatever its tag says, and would then see what this count did not.
    if (field && wireType !== wireTypeOf(field)) throw new Error(`${field.name} has the wire type ${wireType}`);
    if (field?.fieldKind === "map") skipEntry(field, reader);
    else if (field?.message) countFields(field.message, reader, reader.uint32() + reader.pos, count);
    else reader.skip(wireType, number);
  }
}

function skipEntry(field: DescField & { fieldKind: "map" }, reader: BinaryReader): void {
  const end = reader.uint32() + reader.pos;
  for (let parts = 1; reader.pos < end; parts++) {
    const [number, wireType] = reader.tag();
    const scalar = number === 1 ? field.mapKey : field.scalar;
    if (parts > 2 || number > 2 || wireType !== wireTypeOfScalar(scalar))
      throw new Error(`${field.name} has a malformed entry`);
    reader.skip(wireType);
  }
}

function varintsIn(bytes: Uint8Array): number {
  let count = 0;
  for (let at = 0; at < bytes.length; at++) if (bytes[at]! < 0x80) count++;
  return count;
}

function wireTypeOf(field: DescField): WireType {
  if (field.fieldKind === "map") return WireType.LengthDelimited;
  return field.enum ? WireType.Varint : wireTypeOfScalar(field.scalar);
}

/** A message has no scalar type. */
function wireTypeOfScalar(scalar: ScalarType | undefined): WireType {
  switch (scalar) {
    case undefined:
    case ScalarType.STRING:
    case ScalarType.BYTES:
      return WireType.LengthDelimited;
    case ScalarType.DOUBLE:
    case ScalarType.FIXED64:
    case ScalarType.SFIXED64:
      return WireType.Bit64;
    case ScalarType.FLOAT:
    case ScalarType.FIXED32:
    case ScalarType.SFIXED32:
      return WireType.Bit32;
    default:
      return WireType.Varint;
  }
}
