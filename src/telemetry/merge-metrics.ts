/** Joins Prometheus texts whose series differ by a label. Each metric must have its series together, under one heading. */
export function mergeMetrics(texts: readonly string[]): string {
  const byHeading = new Map<string, string[]>();
  for (const family of texts.flatMap((text) => text.trim().split("\n\n"))) {
    const [help, type, ...series] = family.split("\n");
    const heading = `${help}\n${type}`;
    byHeading.set(heading, [...(byHeading.get(heading) ?? []), ...series]);
  }
  return [...byHeading].map(([heading, series]) => `${heading}\n${series.join("\n")}\n`).join("\n");
}
