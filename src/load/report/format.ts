/** Three significant digits, but never fewer than the whole number has. */
export function formatNumber(value: number): string {
  const digits = value >= 99.95 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 };
  return (Math.round(value * 1000) / 1000).toLocaleString("en-US", digits);
}

export function formatMs(ms: number): string {
  return ms < 10_000 ? `${formatNumber(ms)} ms` : `${formatNumber(ms / 1000)} s`;
}

export function formatShare(share: number | null): string {
  return share === null ? "not reported" : `${(share * 100).toFixed(1)}%`;
}
