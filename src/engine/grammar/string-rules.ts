import { type Automaton, accepts, covers, distances, intersect } from "./automaton.js";
import { plainSpellings, spellings, type Unit } from "./json-characters.js";
import { type Divisor, divisorAutomaton } from "./multiples.js";
import { type NumberLimits, numberPatterns } from "./number-patterns.js";
import { automatonOf } from "./regex-automaton.js";
import { parseRegex } from "./regex-parser.js";
import { byteClass, literal, type Range, type RuleSet, type Sequence } from "./rule-set.js";
import { tooComplex } from "./schema-errors.js";
import { LEAST_BUDGET, MARKER_BYTE, MAX_BUDGETS } from "./string-budget.js";

const QUOTE = literal('"');
/** A state that takes this letter, from the middle of Unicode, most likely takes nearly any. */
const RARE_LETTER = 0x4e00;
/** Where terminals are characters, a long string is counted in runs whose lengths are powers of this. */
const RUN_BASE = 100;

export interface StringLimits {
  patterns: string[];
  minLength: number;
  maxLength: number;
}

/** Rules for strings and numbers. Each is an automaton with a rule to a state, which XGrammar masks fastest. */
export class StringRules {
  /** For StringBudget, in the order of their markers. */
  readonly budgets: number[] = [];
  readonly #automata = new Map<string, { id: number; automaton: Automaton }>();

  constructor(
    private readonly rules: RuleSet,
    private readonly unit: Unit = "byte",
  ) {}

  allows(text: string, { patterns, minLength, maxLength }: StringLimits): boolean {
    const { length } = Array.from(text);
    if (length < minLength || length > maxLength) return false;
    return patterns.length === 0 || accepts(this.#automaton(patterns).automaton, text);
  }

  /** How many places in a string allow most characters. Compiling tries the whole vocabulary at each. */
  openPlaces(limits: StringLimits): number {
    const { automaton } = this.#automaton(withMinLength(limits));
    return automaton.filter(({ edges }) => covers([...edges.values()].flat(), [RARE_LETTER, RARE_LETTER])).length;
  }

  number(limits: NumberLimits): string {
    return this.bare(numberPatterns(limits), limits.divisors);
  }

  /** Text that matches `patterns`, with no quotes round it. */
  bare(patterns: string[], divisors: Divisor[] = []): string {
    const { id, automaton } = this.#automaton(patterns, divisors);
    const state = (index: number): string =>
      this.rules.define(`bare ${id} ${index}`, () => this.#steps(automaton, index, [], state));
    return state(0);
  }

  /** As `bare`, but each character stands for itself, even one that JSON would escape. */
  unescaped(patterns: string[]): string {
    const { id, automaton } = this.#automaton(patterns);
    const state = (index: number): string =>
      this.rules.define(`unescaped ${id} ${index}`, () => this.#steps(automaton, index, [], state, [], plainSpellings));
    return state(0);
  }

  quoted(limits: StringLimits): string {
    return this.rules.define(JSON.stringify(limits), () => [[QUOTE, this.#content(limits)]]);
  }

  #content(limits: StringLimits): string {
    const { maxLength } = limits;
    const { id, automaton } = this.#automaton(withMinLength(limits));
    const distance = distances(automaton);
    const budget = budgetFor(automaton, distance, maxLength);

    /** The rest of the string, in at most `left` characters. */
    const counted = (index: number, left: number): string =>
      this.rules.define(`counted ${id} ${index} ${left}`, () => {
        const state = automaton[index];
        const loop = state?.edges.size === 1 ? state.edges.get(index) : undefined;
        if (this.unit === "character" && loop && left >= RUN_BASE && left < Infinity) {
          const { rule, length } = this.#longestRun(loop, left);
          return [[counted(index, length - 1)], [rule, counted(index, left - length)]];
        }
        return this.#steps(automaton, index, [QUOTE], (next) =>
          distance[next]! < left ? counted(next, left - 1) : undefined,
        );
      });
    if (budget === Infinity) return counted(0, Infinity);
    // A marker is a byte, for a matcher in this process.
    if (budget < LEAST_BUDGET || this.unit !== "byte") return counted(0, maxLength);

    const marker = this.#marker(budget);
    const open = (index: number): string =>
      this.rules.define(`open ${id} ${index} ${budget}`, () => {
        // The marker is never accepted in the middle of a character, but it must show there too.
        const steps = this.#steps(automaton, index, [QUOTE], open, [marker]);
        // A state too far from the end is left behind before the budget is spent.
        const closes = distance[index]! <= maxLength - budget;
        return [...steps, closes ? [...marker, counted(index, distance[index]!)] : marker];
      });
    return open(0);
  }

  #longestRun(characters: Range[], most: number): { rule: string; length: number } {
    let [rule, length] = [this.rules.oneOf(...spellings(characters, this.unit)), 1];
    for (; length * RUN_BASE <= most; length *= RUN_BASE) rule = this.rules.oneOf(Array(RUN_BASE).fill(rule));
    return { rule, length };
  }

  #steps(
    automaton: Automaton,
    index: number,
    ending: Sequence,
    ruleOf: (next: number) => string | undefined,
    midCharacter: Sequence[] = [],
    spell = spellings,
  ): Sequence[] {
    const state = automaton[index];
    if (!state) return [];
    const sequences = [...state.edges].flatMap(([next, characters]) => {
      const rule = ruleOf(next);
      if (!rule) return [];
      const ways = spell(characters, this.unit);
      // With a rule for the character, a counted string takes only one more for each count.
      if (this.unit === "character") return [[this.rules.oneOf(...ways), rule]];
      return ways.map((bytes) => [...bytes, rule]);
    });
    return [...(state.accepts ? [ending] : []), ...this.#byFirstByte(sequences, midCharacter)];
  }

  /** Gives each later byte a rule of its own, so that characters that end alike share their states. */
  #byFirstByte(sequences: Sequence[], extra: Sequence[]): Sequence[] {
    const tails = new Map<string, Sequence[]>();
    for (const [first, ...tail] of sequences) tails.set(first!, [...(tails.get(first!) ?? []), tail]);
    return Array.from(tails, ([first, rests]) =>
      rests[0]!.length === 1
        ? [first, ...rests[0]!]
        : [first, this.rules.oneOf(...this.#byFirstByte(rests, extra), ...extra)],
    );
  }

  #marker(budget: number): Sequence {
    if (!this.budgets.includes(budget) && this.budgets.push(budget) > MAX_BUDGETS) {
      throw tooComplex(`it has more than ${MAX_BUDGETS} different values of maxLength`);
    }
    return [MARKER_BYTE, this.budgets.indexOf(budget)].map((byte) => byteClass([[byte, byte]]));
  }

  #automaton(patterns: string[], divisors: Divisor[] = []): { id: number; automaton: Automaton } {
    const key = JSON.stringify([patterns, divisors]);
    const entry = this.#automata.get(key) ?? {
      id: this.#automata.size,
      automaton: divisors.map(divisorAutomaton).reduce(intersect, automatonOf(patterns.map(parseRegex))),
    };
    this.#automata.set(key, entry);
    return entry;
  }
}

function withMinLength({ patterns, minLength }: StringLimits): string[] {
  return minLength > 0 ? [...patterns, `^[^]{${minLength}}`] : patterns;
}

/** The most characters after which any string can still be finished in time. Infinity if none can be too long. */
function budgetFor(automaton: Automaton, distance: number[], maxLength: number): number {
  if (maxLength === Infinity) return Infinity;
  let budget = 0;
  // The states that a string of `length` characters or more can be in.
  let possible = [...automaton.keys()];
  for (let length = 0; possible.length > 0; length++) {
    if (length > maxLength) return budget;
    const latest = maxLength - Math.max(...possible.map((index) => distance[index]!));
    if (latest >= length) budget = latest;
    const next = new Set(possible.flatMap((index) => [...automaton[index]!.edges.keys()]));
    if (next.size === possible.length) return budget;
    possible = [...next];
  }
  return Infinity;
}
