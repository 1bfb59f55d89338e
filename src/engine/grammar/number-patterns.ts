import type { Divisor } from "./multiples.js";

export interface Bound {
  value: number;
  side: "lower" | "upper";
  exclusive: boolean;
}

// Lengths are limited so that an integer fits 64 bits, nothing overflows a double, and no model writes digits for ever.
const INTEGER = String.raw`^(?:0|-?[1-9]\d{0,17})$`;
const NUMBER = String.raw`^-?(?:0|[1-9]\d{0,17})(?:\.\d{1,17})?(?:[eE][+-]?\d\d?)?$`;
/** No exponent, no negative zero, and a fraction of so few digits that rounding cannot carry it over a bound. */
const COMPARABLE_NUMBER = String.raw`^(?!-[0.]*$)-?(?=\d{1,18}$|.{1,16}$)(?:0|[1-9]\d*)(?:\.\d+)?$`;
/** A double holds this many digits exactly, so a multiple is still one when it has been parsed. */
const EXACT_NUMBER = String.raw`^-?\d{1,15}(?:\.|$)`;

export interface NumberLimits {
  integer: boolean;
  bounds: Bound[];
  divisors: Divisor[];
  excluded: number[];
}

/** A number within the limits matches all of these. The divisors take automata of their own. */
export function numberPatterns({ integer, bounds, divisors, excluded }: NumberLimits): string[] {
  const isCompared = bounds.length + divisors.length + excluded.length > 0;
  const shape = integer ? INTEGER : isCompared ? COMPARABLE_NUMBER : NUMBER;
  const limits = bounds.map(({ value, side, exclusive }) =>
    side === "lower" ? `^(?:${above(value, !exclusive)})` : `^(?!${above(value, exclusive)})`,
  );
  const gaps = excluded.map((value) => `^(?:${above(value, false)}|(?!${above(value, true)}))`);
  return [shape, ...limits, ...gaps, ...(divisors.length > 0 ? [EXACT_NUMBER] : [])];
}

export function isWithin(number: number, { value, side, exclusive }: Bound): boolean {
  return number === value ? !exclusive : number > value === (side === "lower");
}

function above(value: number, orEqual: boolean): string {
  return value >= 0 ? larger(value, orEqual) : String.raw`\d|-(?!${larger(-value, !orEqual)})`;
}

/** Matches the start of a number with no sign that is larger than `value`. */
function larger(value: number, orEqual: boolean): string {
  // Past these, the digits that a number may have cannot tell one bound from another.
  const [whole, fraction] = digitsOf(value > 0 ? Math.min(Math.max(value, 1e-20), 1e20) : 0);
  const ways = [String.raw`\d{${whole.length + 1}}`, String.raw`${whole}\.${fraction}0*[1-9]`];
  for (const [index, digit] of [...whole, ...fraction].entries()) {
    if (digit === "9") continue;
    const higher = `[${Number(digit) + 1}-9]`;
    if (index < whole.length) ways.push(String.raw`${whole.slice(0, index)}${higher}\d{${whole.length - index - 1}}`);
    else ways.push(String.raw`${whole}\.${fraction.slice(0, index - whole.length)}${higher}`);
  }
  if (orEqual) ways.push(fraction ? String.raw`${whole}\.${fraction}` : whole);
  return ways.join("|");
}

function digitsOf(value: number): [whole: string, fraction: string] {
  const [mantissa, exponent] = value.toExponential().split("e") as [string, string];
  const digits = mantissa.replace(".", "");
  const point = Number(exponent) + 1;
  return point <= 0
    ? ["0", "0".repeat(-point) + digits]
    : [digits.slice(0, point).padEnd(point, "0"), digits.slice(point)];
}
