// A JavaScript object lists keys such as "2024" before the others, but the order of a schema's keys is the answer's.
import { isJsonObject } from "./json-object.js";

const INDEX = /^\d+$/;
const INDEX_KEY = /"\d+"\s*:/;
const STRING = /"([^"\\]*(?:\\.[^"\\]*)*)"(\s*:)?/g;

/** As `JSON.parse`, but each object lists its keys in the order in which they were written. */
export function parseInOrder(json: string): unknown {
  const parsed: unknown = JSON.parse(json);
  if (!INDEX_KEY.test(json)) return parsed;
  const marked = json.replace(STRING, (text, content, colon) => (colon ? `"_${content}":` : text));
  return JSON.parse(marked, (_, value) =>
    isJsonObject(value) ? objectInOrder(Object.entries(value).map(([key, item]) => [key.slice(1), item])) : value,
  );
}

/** As `Object.fromEntries`, for distinct keys. The result is not to be changed, and a copy of it loses the order. */
export function objectInOrder(entries: [string, unknown][]): Record<string, unknown> {
  const object = Object.fromEntries(entries);
  const keys = entries.map(([key]) => key);
  return keys.some((key) => INDEX.test(key)) ? new Proxy(object, { ownKeys: () => keys }) : object;
}
