export const NONE = "–";

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const SMALL = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });
const CLOCK = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });

export function number(value: number): string {
  return (value < 10 ? SMALL : WHOLE).format(value);
}

export function count(value: number, noun: string): string {
  return `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
}

export function duration(ms: number | undefined): string {
  if (ms === undefined) return NONE;
  return ms < 1000 ? `${number(ms)} ms` : `${number(ms / 1000)} s`;
}

export function percent(share: number | undefined): string {
  return share === undefined ? NONE : `${Math.round(100 * share)}%`;
}

export function clock(at: number): string {
  return CLOCK.format(at);
}
