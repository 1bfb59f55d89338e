/**
 * A value within valid JSON, as its sender wrote it. The order of a schema's keys is the order of the answer's, and
 * parsing would move keys such as "2024" to the front, and round large numbers.
 */
export class JsonSource {
  #members: Map<string, string> | undefined;

  constructor(readonly text: string) {}

  /** The path must exist. */
  at(...[key, ...rest]: (string | number)[]): JsonSource {
    if (key === undefined) return this;
    this.#members ??= membersOf(this.text.trim());
    return new JsonSource(this.#members.get(String(key))!).at(...rest);
  }
}

/** Of an object by key, or of an array by index. */
function membersOf(json: string): Map<string, string> {
  const members = new Map<string, string>();
  let key: string | undefined;
  for (let index = 1, start = 1, depth = 0; index < json.length; index++) {
    const character = json[index];
    if (character === '"') index = closingQuote(json, index);
    else if (character === "{" || character === "[") depth++;
    else if (depth > 0) depth -= character === "}" || character === "]" ? 1 : 0;
    else if (character === ":") {
      key = JSON.parse(json.slice(start, index));
      start = index + 1;
    } else if (character === "," || index === json.length - 1) {
      members.set(key ?? String(members.size), json.slice(start, index).trim());
      start = index + 1;
    }
  }
  return members;
}

function closingQuote(json: string, opening: number): number {
  let index = opening + 1;
  while (index < json.length && json[index] !== '"') index += json[index] === "\\" ? 2 : 1;
  return index;
}
