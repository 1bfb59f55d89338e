import { isDeepStrictEqual } from "node:util";
import type { StatorError } from "../../common/stator-error.js";
import { JSON_TYPES, type JsonType } from "../../request/schema-keywords.js";
import type { Divisor } from "./multiples.js";
import type { Bound } from "./number-patterns.js";
import { toRegExp } from "./regex-parser.js";
import { unenforced } from "./schema-errors.js";

export { JSON_TYPES, type JsonType };

/** What one schema object demands by itself. A field that is undefined demands nothing. */
export interface Demands {
  /** With "integer" wherever there is "number". */
  types?: JsonType[];
  values?: unknown[];
  excluded?: unknown[];
  /** The demands differ from what was written, so they cannot be negated: a keyword was skipped, or a `format` narrowed. */
  inexact?: true;
  /** From anyOf or oneOf, and then the only field but `exclusive`. */
  options?: Schema[];
  exclusive?: boolean;
  properties?: Map<string, Schema>;
  patternProperties?: Map<string, Schema>;
  required?: string[];
  absent?: string[];
  minProperties?: number;
  maxProperties?: number;
  additionalProperties?: Schema;
  propertyNames?: Schema;
  prefixItems?: Schema[];
  items?: Schema;
  minItems?: number;
  maxItems?: number;
  uniqueItems?: true;
  contains?: { schema: Schema; min: number; max: number };
  patterns?: string[];
  minLength?: number;
  maxLength?: number;
  bounds?: Bound[];
  divisors?: Divisor[];
}

export interface Condition {
  keyword: "not" | "if";
  test: Schema;
  ifHolds?: Schema;
  ifFails?: Schema;
}

export interface Schema {
  id: number;
  /** A JSON pointer, for errors. */
  path: string;
  demands: Demands;
  /** The same value must satisfy these too: $ref, allOf, and a schema for each anyOf or oneOf. */
  also: Schema[];
  /** They become part of `also` once the whole schema has been read. */
  conditions: Condition[];
  /** Those of its own demands that cannot be enforced are skipped. */
  isBestEffort: boolean;
}

let lastId = 0;

export function createSchema(path: string, demands: Demands = {}, isBestEffort = false): Schema {
  return { id: ++lastId, path, demands, also: [], conditions: [], isBestEffort };
}

export const NOTHING = createSchema("#", { types: [] });
/** Unlike an empty schema, it says what unlisted properties hold, so they are written. */
export const ANY_VALUE = createSchema("#", { types: [...JSON_TYPES] });

/** Leaves a keyword unenforced, or throws if the schema does not allow that. */
export function skip(schema: Schema, keyword: string, when: string): void {
  if (!schema.isBestEffort) throw unenforced(schema.path, keyword, when);
  schema.demands.inexact = true;
}

/** A grammar cannot enforce a demand. `refusal` is for the user, unless the demand may be skipped. */
export class Unenforceable extends Error {
  constructor(
    readonly demand: keyof Demands,
    readonly refusal: StatorError,
  ) {
    super(refusal.message);
  }
}

type Count = `${"min" | "max"}${"Properties" | "Items" | "Length"}`;

/** All that several schemas demand of one value. */
export class Conjunction {
  readonly members: Schema[];

  constructor(schemas: readonly (Schema | undefined)[], without?: Schema) {
    const reached = new Set(schemas);
    for (const schema of reached) for (const other of schema?.also ?? []) reached.add(other);
    this.members = [...reached].flatMap((schema) => {
      if (!schema || schema === without || Object.values(schema.demands).every((value) => value === undefined))
        return [];
      return { ...schema, also: [] };
    });
  }

  get key(): string {
    return `schemas ${this.members.map(({ id }) => id).sort()}`;
  }

  /** An anyOf or oneOf that is still to be decided. */
  get choice(): Schema | undefined {
    return this.members.find(({ demands }) => demands.options);
  }

  /** One conjunction for each option of `choice`. */
  split(choice: Schema): Conjunction[] {
    return choice.demands.options!.map((option) => new Conjunction([...this.members, option], choice));
  }

  and(...others: (Schema | undefined)[]): Conjunction {
    const ids = new Set(this.members.map(({ id }) => id));
    return new Conjunction([...this.members, ...new Conjunction(others).members.filter(({ id }) => !ids.has(id))]);
  }

  /** The same without a demand, where that may be skipped. Undefined if it may be nowhere. */
  without(name: keyof Demands): Conjunction | undefined {
    const maySkip = ({ isBestEffort, demands }: Schema): boolean => isBestEffort && demands[name] !== undefined;
    if (!this.members.some(maySkip)) return undefined;
    const skipped: Demands = { [name]: undefined };
    // It would otherwise apply to the names that the patterns covered.
    if (name === "patternProperties") skipped.additionalProperties = ANY_VALUE;
    const looser = ({ path, demands }: Schema): Schema => createSchema(path, { ...demands, ...skipped }, true);
    return new Conjunction(this.members.map((member) => (maySkip(member) ? looser(member) : member)));
  }

  cannotEnforce(name: keyof Demands, when: string, keyword: string = name): Unenforceable {
    const { path } = this.members.find(({ demands }) => demands[name] !== undefined)!;
    return new Unenforceable(name, unenforced(path, keyword, when));
  }

  has(name: keyof Demands): boolean {
    return this.members.some(({ demands }) => demands[name] !== undefined);
  }

  range(min: Count, max: Count): { min: number; max: number } {
    return { min: Math.max(0, ...this.all(min)), max: Math.min(...this.all(max)) };
  }

  all<Name extends keyof Demands>(name: Name): NonNullable<Demands[Name]>[] {
    return this.members.flatMap(({ demands }) => (demands[name] === undefined ? [] : [demands[name]]));
  }

  get types(): JsonType[] {
    return JSON_TYPES.filter((type) => this.all("types").every((types) => types.includes(type)));
  }

  /** From enum and const. */
  get values(): unknown[] | undefined {
    const [first, ...others] = this.all("values");
    const texts = others.map((values) => new Set(values.map((value) => JSON.stringify(value))));
    const { types } = this;
    const excluded = this.all("excluded").flat();
    return first?.filter(
      (value) =>
        types.includes(typeOf(value)) &&
        texts.every((set) => set.has(JSON.stringify(value))) &&
        !excluded.some((other) => other === value || isDeepStrictEqual(other, value)),
    );
  }

  property(name: string): Conjunction {
    if (this.all("absent").some((names) => names.includes(name))) return new Conjunction([NOTHING]);
    return this.#property((pattern) => toRegExp(pattern).test(name), name);
  }

  /** For the names that no `properties` lists, and that match just these of the `patternProperties`. */
  unlistedProperty(matches: (pattern: string) => boolean): Conjunction {
    return this.#property(matches, undefined);
  }

  #property(matches: (pattern: string) => boolean, name: string | undefined): Conjunction {
    const schemas = this.members.flatMap(({ demands: { properties, patternProperties, additionalProperties } }) => {
      const listed = name === undefined ? undefined : properties?.get(name);
      const matched = [...(patternProperties ?? [])].flatMap(([pattern, schema]) => (matches(pattern) ? schema : []));
      return listed || matched.length > 0 ? [listed, ...matched] : [additionalProperties];
    });
    return new Conjunction(schemas);
  }

  item(index: number): Conjunction {
    return new Conjunction(this.members.map(({ demands }) => demands.prefixItems?.[index] ?? demands.items));
  }
}

export function typeOf(value: unknown): JsonType {
  if (value === null) return "null";
  if (Array.isArray(value)) return "array";
  return Number.isInteger(value) ? "integer" : (typeof value as JsonType);
}
