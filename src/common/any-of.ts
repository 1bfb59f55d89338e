/** The source of a pattern that matches any of these texts. With none, it matches nothing. */
export function anyOf(texts: Iterable<string>): string {
  return [...texts].map((text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("|") || "(?!)";
}
