/** Nine digits tell any two 32-bit floats apart. */
const DIGITS = 9;
/** Each is exact as a double, so a division by it gives the double nearest to a short decimal. */
const POWERS_OF_TEN = Array.from({ length: 23 }, (_, power) => Number(`1e${power}`));

/** The same 32-bit float, as a number that prints in 9 digits and not in 17. */
export function shortFloat(value: number): number {
  const scale = POWERS_OF_TEN[DIGITS - 1 - Math.floor(Math.log10(Math.abs(value)))];
  return scale ? Math.round(value * scale) / scale : value;
}

export function floatsJson(values: Float32Array): string {
  const numbers: number[] = [];
  for (let at = 0; at < values.length; at++) numbers.push(shortFloat(values[at]!));
  return JSON.stringify(numbers);
}
