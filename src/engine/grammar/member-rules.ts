import { anyOf } from "../../common/any-of.js";
import { isJsonObject } from "../../common/json.js";
import type { MemberSyntax } from "../../gen/stator/v1/generate_pb.js";
import { withKey } from "../../request/tool-parameters.js";
import { type ObjectShape, objectShape } from "./object-shape.js";
import { literal, type RuleSet, type Sequence } from "./rule-set.js";
import type { Conjunction } from "./schema.js";
import { optionsOf, type SchemaRules } from "./schema-rules.js";
import { SchemaValues, stringLimits } from "./schema-values.js";
import type { StringRules } from "./string-rules.js";

/** The name of a member that the schema does not list. */
const ANY_KEY = "^[A-Za-z_][\\w.-]{0,47}$";

/** Writes an object as a row of members between markers, with no brackets around them. */
export class MemberRules {
  readonly #values: SchemaValues;

  constructor(
    private readonly syntax: MemberSyntax,
    private readonly rules: RuleSet,
    private readonly strings: StringRules,
    private readonly schemas: SchemaRules,
  ) {
    this.#values = new SchemaValues(strings);
  }

  /** `textKeys` are the members whose strings are written as they are. */
  object(schema: Conjunction, textKeys: ReadonlySet<string>): string {
    return this.schemas.define("members", schema, (enforced) => {
      const { choice, types } = enforced;
      if (choice) return optionsOf(enforced, choice).map((option) => [this.object(option, textKeys)]);
      const constants = this.#values.constants(enforced);
      if (constants) return constants.filter(isJsonObject).map((value) => this.#constant(value));
      if (enforced.all("excluded").flat().some(isJsonObject)) {
        throw enforced.cannotEnforce("excluded", "with an object that must not match", "enum or const");
      }
      return types.includes("object") ? [[this.#row(enforced, textKeys)]] : [];
    });
  }

  #row(schema: Conjunction, textKeys: ReadonlySet<string>): string {
    const { rules } = this;
    const { listed, others, min, max } = objectShape(schema, this.#values);
    const other = rules.oneOf(...others.flatMap((member) => this.#unlisted(member)));

    /** The rest of the row, from this listed member on, when it has `count` already. */
    const rest = (index: number, count: number): string =>
      rules.define(`row ${schema.key} ${index} ${count}`, () => {
        const next = max === Infinity ? Math.min(count + 1, Math.max(min, 1)) : count + 1;
        const lead = literal(count > 0 ? this.syntax.separator : "");
        const member = listed[index];
        if (!member) {
          const mayAdd = others.length > 0 && count + 1 >= min && count < max;
          return [...(count >= min ? [[]] : []), ...(mayAdd ? [[lead, other, rest(index, next)]] : [])];
        }
        const { name, value, isRequired } = member;
        const written =
          count < max ? [[lead, this.#listed(name, value, textKeys.has(name)), rest(index + 1, next)]] : [];
        return [...written, ...(isRequired ? [] : [[rest(index + 1, count)]])];
      });
    return rest(0, 0);
  }

  #listed(key: string, schema: Conjunction, isText: boolean): string {
    const { open, close, textOpen, textClose } = this.syntax;
    const asJson = (value: string): Sequence => [literal(withKey(open, key)), value, literal(close)];
    if (!isText) return this.rules.oneOf(asJson(this.schemas.value(schema)));
    const asText = [literal(withKey(textOpen, key)), this.#text(schema), literal(textClose)];
    return this.rules.oneOf(asText, ...(this.#values.allows(schema, null) ? [asJson(literal("null"))] : []));
  }

  /** A value that may be anything can be text. Any other is JSON, since a reader has no type to go by. */
  #unlisted({ name, value }: ObjectShape["others"][number]): Sequence[] {
    const { open, close, textOpen, textClose } = this.syntax;
    const key = this.#text(name, ANY_KEY);
    const opening = (text: string): Sequence =>
      text.split("{key}").flatMap((part, index) => [...(index > 0 ? [key] : []), literal(part)]);
    const asJson = [...opening(open), this.schemas.value(value), literal(close)];
    if (value.members.length > 0 || textClose === "") return [asJson];
    const asText = [...opening(textOpen), this.#text(value), literal(textClose)];
    return textOpen === open ? [asText] : [asText, asJson];
  }

  /** A string with no quotes or escapes. It matches `shape` if there is one, and otherwise lacks its closing marker. */
  #text(schema: Conjunction, shape?: string): string {
    return this.schemas.define(`text ${shape}`, schema, (enforced) => {
      const { choice, types } = enforced;
      if (choice) return optionsOf(enforced, choice).map((option) => [this.#text(option, shape)]);
      const constants = this.#values.constants(enforced);
      if (constants) return constants.flatMap((value) => (typeof value === "string" ? [[literal(value)]] : []));
      const { patterns, minLength, maxLength } = stringLimits(enforced);
      if (!types.includes("string") || minLength > maxLength) return [];
      const isCounted = minLength > 0 || maxLength < Infinity;
      const length = isCounted ? [`^[^]{${minLength},${maxLength < Infinity ? maxLength : ""}}$`] : [];
      // To look for the whole marker at each count of characters would multiply the rules.
      const close = this.syntax.textClose.trim();
      const barred = anyOf([maxLength < Infinity ? close.slice(0, 1) : close]);
      return [[this.strings.unescaped([...patterns, ...length, shape ?? `^(?![^]*${barred})`])]];
    });
  }

  #constant(object: Record<string, unknown>): Sequence {
    const { open, close, separator } = this.syntax;
    const members = Object.entries(object).map(([key, value]) => withKey(open, key) + JSON.stringify(value) + close);
    return [literal(members.join(separator))];
  }
}
