import { type Automaton, explore } from "./automaton.js";

/** From `multipleOf`. It is taken as the decimal that was written, so 0.07 is a multiple of 0.01. */
export interface Divisor {
  value: number;
  /** The number must not be a multiple. */
  negated?: boolean;
}

/** How much of a number has been read. */
interface Progress {
  /** Of the digits so far, without `zeros`. It is -1 once no multiple can come of them. */
  remainder: number;
  /** Zeros at the end, up to as many as the divisor has. Holding them back keeps 1,000,000 as cheap as 1. */
  zeros: number;
  /** Digits after the point, up to as many as the divisor has, or -1 before it. */
  places: number;
}

export function fitsDivisor(number: number, { value, negated = false }: Divisor): boolean {
  const [a, b] = [decimalOf(number), decimalOf(value)];
  const least = Math.min(a.exponent, b.exponent);
  const scaled = ({ digits, exponent }: typeof a): bigint => digits * 10n ** BigInt(exponent - least);
  return (scaled(a) % scaled(b) === 0n) !== negated;
}

/** Does long division on a number that has no exponent. It does not check that the text is a number. */
export function divisorAutomaton({ value, negated = false }: Divisor): Automaton {
  const { digits, exponent } = decimalOf(value);
  const modulus = Number(digits);
  const [allZeros, allPlaces] = [Math.max(exponent, 0), Math.max(-exponent, 0)];
  const shift = (remainder: number, count: number): number =>
    Number((BigInt(remainder) * 10n ** BigInt(count)) % digits);

  const after = (state: Progress, character: string): Progress => {
    const { remainder, zeros, places } = state;
    if (remainder < 0 || character === "-") return state;
    if (character === ".") return { remainder, zeros, places: Math.max(places, 0) };
    const digit = Number(character);
    if (places === allPlaces) return digit === 0 ? state : { remainder: -1, zeros: 0, places };
    if (digit === 0 && zeros < allZeros) return { remainder, zeros: zeros + 1, places };
    if (digit === 0 && allZeros > 0) return { remainder: shift(remainder, 1), zeros, places };
    const next = (shift(remainder, zeros + 1) + digit) % modulus;
    return { remainder: next, zeros: 0, places: places < 0 ? places : places + 1 };
  };
  const isMultiple = ({ remainder, zeros, places }: Progress): boolean =>
    remainder >= 0 && zeros === allZeros && shift(remainder, allPlaces - Math.max(places, 0)) === 0;

  return explore<Progress>({ remainder: 0, zeros: allZeros, places: -1 }, (state) => ({
    accepts: isMultiple(state) !== negated,
    steps: Array.from("-.0123456789", (character) => {
      const code = character.charCodeAt(0);
      return [[code, code], after(state, character)];
    }),
  }));
}

/** The size of a number as `digits` times ten to the `exponent`. */
function decimalOf(value: number): { digits: bigint; exponent: number } {
  const [mantissa, exponent] = Math.abs(value).toExponential().split("e") as [string, string];
  const digits = mantissa.replace(".", "");
  return { digits: BigInt(digits), exponent: Number(exponent) - digits.length + 1 };
}
