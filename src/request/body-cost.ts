import { type DescField, type DescMessage, ScalarType } from "@bufbuild/protobuf";
import { BinaryReader, WireType } from "@bufbuild/protobuf/wire";
import { MAX_JSON_DEPTH, measureJson, type ValueCount } from "../common/json.js";
import { Code, StatorError } from "../common/stator-error.js";
import { MAX_BODY_INTEGERS, MAX_BODY_OBJECTS, MAX_BODY_VALUES } from "./request-limits.js";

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
  const count = measureJson(json, MAX_BODY_VALUES);
  if (count.depth > MAX_JSON_DEPTH)
    throw new StatorError(Code.InvalidArgument, `${name} must nest at most ${MAX_JSON_DEPTH} levels deep, got more`);
  return costOf(name, json.length, count);
}

/** Throws a StatorError if it has too many values, and another error if it is malformed. */
export function costOfProtobuf(name: string, schema: DescMessage, bytes: Uint8Array): BodyCost {
  const count = { values: 0, integers: 0, objects: 0 };
  countFields(schema, new BinaryReader(bytes), bytes.length, count);
  return costOf(name, bytes.length, count);
}

function costOf(name: string, length: number, { values, integers, objects }: ValueCount): BodyCost {
  const check = (count: number, most: number, unit: string): void => {
    if (count > most)
      throw new StatorError(Code.InvalidArgument, `${name} must have at most ${most} ${unit}, got ${count} or more`);
  };
  check(values, MAX_BODY_VALUES, "keys and values other than integers");
  check(objects, MAX_BODY_OBJECTS, "objects and keys");
  check(integers, MAX_BODY_INTEGERS, "integers");
  return {
    weight: 3 * length + 100 * values + 8 * integers,
    work: 20 + length / 50 + values + objects + integers / 10,
  };
}

const fieldsByNumber = new WeakMap<DescMessage, Map<number, DescField>>();

/** It must go through the bytes as the library does, which reads a known field by its type, whatever its tag says. */
function countFields(schema: DescMessage, reader: BinaryReader, end: number, count: ValueCount): void {
  count.objects++;
  let fields = fieldsByNumber.get(schema);
  if (!fields) {
    fields = new Map(schema.fields.map((field) => [field.number, field]));
    fieldsByNumber.set(schema, fields);
  }
  while (reader.pos < end && isWithinLimits(count)) {
    const [number, taggedType] = reader.tag();
    const field = fields.get(number);
    const wireType = field ? wireTypeOf(field) : taggedType;
    if (field?.fieldKind === "list" && wireType !== WireType.LengthDelimited) {
      const listEnd = taggedType === WireType.LengthDelimited ? endOfNext(reader) : reader.pos + 1;
      for (; reader.pos < listEnd && isWithinLimits(count); count.integers++) skip(reader, wireType, number);
      continue;
    }
    count.values++;
    if (field?.fieldKind === "map") countEntry(field, reader, count);
    else if (field?.message) countFields(field.message, reader, endOfNext(reader), count);
    else skip(reader, wireType, number);
  }
}

function countEntry(field: DescField & { fieldKind: "map" }, reader: BinaryReader, count: ValueCount): void {
  for (const end = endOfNext(reader); reader.pos < end && isWithinLimits(count); count.values++) {
    const [number, taggedType] = reader.tag();
    if (number === 2 && field.message) countFields(field.message, reader, endOfNext(reader), count);
    else if (number === 2) skip(reader, field.enum ? WireType.Varint : wireTypeOfScalar(field.scalar), number);
    else skip(reader, number === 1 ? wireTypeOfScalar(field.mapKey) : taggedType, number);
  }
}

function isWithinLimits({ values, integers }: ValueCount): boolean {
  return values <= MAX_BODY_VALUES && integers <= MAX_BODY_INTEGERS;
}

function endOfNext(reader: BinaryReader): number {
  const length = reader.uint32();
  return reader.pos + length;
}

function skip(reader: BinaryReader, wireType: WireType, number: number): void {
  // The library's own `skip` makes a view of what it passes, which is slow for millions of ids.
  if (wireType === WireType.Varint) reader.uint32();
  else reader.skip(wireType, number);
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
