import { Conjunction, createSchema } from "./schema.js";
import { negationOf } from "./schema-negation.js";
import type { SchemaValues } from "./schema-values.js";

/** An array or object with a larger maximum ends here, as each member that is counted takes rules of its own. */
export const MAX_COUNTED = 1024;
/** Any order takes a state for each subset of the values. */
const MAX_UNIQUE_IN_ANY_ORDER = 8;
const MAX_UNIQUE_IN_ORDER = 64;

/** What may come after some of an array's items, whatever the syntax. */
export interface ArrayState {
  /** The same for equal states of one schema. */
  key: string;
  isEmpty: boolean;
  mayEnd: boolean;
  steps(): [item: Conjunction, next: ArrayState][];
}

/** Counts items, as far as it matters. */
interface Counter {
  min: number;
  max: number;
  after(count: number): number;
}

/** The state before the first item. */
export function arrayStart(schema: Conjunction, values: SchemaValues): ArrayState {
  const { min, max: limit } = schema.range("minItems", "maxItems");
  const fixed = Math.max(min, 1, ...schema.all("prefixItems").map(({ length }) => length));
  const max = limit === Infinity ? limit : Math.min(limit, Math.max(fixed, MAX_COUNTED));
  const counter = { min, max, after: (count: number) => (max === Infinity && count >= fixed ? count : count + 1) };
  return schema.has("uniqueItems") && max > 1 ? uniqueStart(schema, counter, values) : plainStart(schema, counter);
}

function plainStart(schema: Conjunction, { min, max, after }: Counter): ArrayState {
  const [contains, second] = schema.all("contains");
  if (second) throw schema.cannotEnforce("contains", "twice for one array");
  const [least, most] = [contains?.min ?? 0, contains?.max ?? Infinity];
  // Without a maximum, an item that matches need not be counted.
  const uncounted = contains && most < Infinity ? negationOf(contains.schema) : undefined;
  if (most < Infinity && !uncounted) {
    throw schema.cannotEnforce("contains", "with maxContains and a schema that a grammar cannot negate");
  }
  const state = (count: number, found: number): ArrayState => ({
    key: `${count} ${found}`,
    isEmpty: count === 0,
    mayEnd: count >= min && found >= least,
    steps() {
      if (count >= max) return [];
      const item = schema.item(count);
      const steps: [Conjunction, ArrayState][] = [[item.and(uncounted), state(after(count), found)]];
      const mayCount = found < (most < Infinity ? most : least);
      return mayCount ? [...steps, [item.and(contains?.schema), state(after(count), found + 1)]] : steps;
    },
  });
  return state(0, 0);
}

/** A grammar can keep items apart only by remembering which of a few values are left. */
function uniqueStart(schema: Conjunction, { min, max }: Counter, values: SchemaValues): ArrayState {
  // To leave the items to the model is better than to force an order on it.
  const most = schema.without("uniqueItems") ? MAX_UNIQUE_IN_ANY_ORDER : MAX_UNIQUE_IN_ORDER;
  const list = schema.has("prefixItems") ? undefined : values.list(schema.item(0), most);
  if (!list) throw schema.cannotEnforce("uniqueItems", `unless the items are of one list of up to ${most} values`);
  if (schema.has("contains")) throw schema.cannotEnforce("contains", "beside uniqueItems");
  const items = list.map((value) => new Conjunction([createSchema("#", { values: [value] })]));
  const after = (count: number): number => (max < list.length ? count + 1 : Math.min(count + 1, Math.max(min, 1)));
  const inAnyOrder = list.length <= MAX_UNIQUE_IN_ANY_ORDER;
  const state = (count: number, left: number[]): ArrayState => ({
    key: `${count} ${left}`,
    isEmpty: count === 0,
    mayEnd: count >= min,
    steps: () =>
      (count < max ? left : []).map((taken) => {
        const rest = left.filter((index) => (inAnyOrder ? index !== taken : index > taken));
        return [items[taken]!, state(after(count), rest)];
      }),
  });
  return state(0, [...list.keys()]);
}
