/** The items of "a, b", or of several such lists. Empty ones are left out. */
export function splitList(list: string | readonly string[] | undefined): string[] {
  const items = [list ?? []].flat().flatMap((item) => item.split(","));
  return items.map((item) => item.trim()).filter((item) => item !== "");
}

/** The pairs of "NAME=VALUE, NAME=VALUE". A value may hold `=`, and a missing one is empty. */
export function splitPairs(list: string): [name: string, value: string][] {
  return splitList(list).map((item) => {
    const [name = "", ...value] = item.split("=");
    return [name.trim(), value.join("=").trim()];
  });
}
