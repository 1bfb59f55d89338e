import type { Bound } from "./number-patterns.js";

export const JSON_TYPES = ["object", "array", "string", "number", "integer", "boolean", "null"] as const;

export type JsonType = (typeof JSON_TYPES)[number];

/** What one schema object demands by itself. A field that is undefined demands nothing. */
export interface Demands {
  /** With "integer" wherever there is "number". */
  types?: JsonType[];
  values?: unknown[];
  /** From anyOf or oneOf, and then the only field but `exclusive`. */
  options?: Schema[];
  exclusive?: boolean;
  properties?: Map<string, Schema>;
  required?: string[];
  additionalProperties?: Schema;
  propertyNames?: Schema;
  prefixItems?: Schema[];
  items?: Schema;
  minItems?: number;
  maxItems?: number;
  patterns?: string[];
  minLength?: number;
  maxLength?: number;
  bounds?: Bound[];
}

export interface Schema {
  id: number;
  /** A JSON pointer, for errors. */
  path: string;
  demands: Demands;
  /** The same value must satisfy these too: $ref, allOf, and a schema for each anyOf or oneOf. */
  also: Schema[];
}

let lastId = 0;

export function createSchema(path: string, demands: Demands = {}): Schema {
  return { id: ++lastId, path, demands, also: [] };
}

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
    return first?.filter(
      (value) => types.includes(typeOf(value)) && texts.every((set) => set.has(JSON.stringify(value))),
    );
  }

  property(name: string): Conjunction {
    return new Conjunction(
      this.members.map(({ demands }) => demands.properties?.get(name) ?? demands.additionalProperties),
    );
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
