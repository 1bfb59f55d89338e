export const BYTE_SIZE = /^(\d*\.?\d+) ?(?:([KMGTkmgt])([Ii]?))?[Bb]?$/;
export const BYTE_SIZE_RULE = "must be a size, such as 2Gi or 512M";
/** Keeps the pattern's backtracking short. */
const MAX_LENGTH = 32;

/** Undefined for text that is not a size. As in Kubernetes, M is 1000² and Mi is 1024². */
export function parseByteSize(text: string): number | undefined {
  const [, amount, prefix, binary] = (text.length <= MAX_LENGTH && BYTE_SIZE.exec(text)) || [];
  if (amount === undefined) return undefined;
  const power = prefix ? "KMGT".indexOf(prefix.toUpperCase()) + 1 : 0;
  return Math.round(Number(amount) * (binary ? 1024 : 1000) ** power);
}
