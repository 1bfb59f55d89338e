import type { JsonSource } from "../../common/json.js";
import { CONTEXT_EXCEEDED, Code, StatorError } from "../../common/stator-error.js";
import type { Caller } from "../../rpc/admission.js";
import { locateItem } from "./item-ids.js";
import { type InputItem, MAX_ITEMS } from "./items.js";
import { type Entry, entriesThrough, entryOf, type ResponseStore, type StoredTurn } from "./response-store.js";
import { clientToolsIn } from "./tool-definitions.js";

/** Stored items let a short body ask for a long conversation. This is about what the longest body takes. */
export const MAX_CONVERSATION_BYTES = 48 * 1024 * 1024;

/** A request's input, with all that it refers to. */
export interface Conversation {
  previous: StoredTurn | undefined;
  /** Those of the earlier turns, and then `own`. */
  entries: Entry[];
  own: Entry[];
  /** The field of the request that gave each entry. */
  fieldOf(index: number): string;
  /** About how much memory the entries take that came from the store. */
  recalledBytes: number;
}

type Recalling = { input: InputItem[]; previous_response_id?: string | null | undefined };

/** The ids of the stored responses that a request refers to. */
export function responseIdsIn({ input, previous_response_id: previousId }: Recalling): string[] {
  const ids = input.map((item) => item.type === "item_reference" && locateItem(item.id)?.responseId);
  return [previousId, ...ids].flatMap((id) => id || []);
}

export function gatherConversation(
  { input, previous_response_id: previousId }: Recalling,
  source: JsonSource,
  store: ResponseStore,
  caller: Caller,
): Conversation {
  const previous = previousId ? store.get(caller, previousId)?.turn : undefined;
  if (previousId && !previous)
    throw store.missing(Code.InvalidArgument, "previous_response_id", previousId, "previous_response_not_found");
  const earlier = entriesThrough(previous);
  let recalledBytes = sizeOf(earlier);
  const own: Entry[] = [];
  const places: number[] = [];
  for (const [index, item] of input.entries()) {
    if (item.type === "hosted") continue;
    places.push(index);
    if (item.type === "item_reference") {
      const found = locateItem(item.id);
      const entry = found && store.get(caller, found.responseId)?.turn.entries[found.place];
      if (!entry) throw store.missing(Code.NotFound, `input[${index}].id`, item.id, "item_not_found");
      own.push(entry);
      recalledBytes += entry.bytes;
    } else if (item.type === "additional_tools") {
      // Copied, since a schema is a slice of the body and would keep all of it in the store.
      const tools = structuredClone(
        clientToolsIn(item.tools, source.at("input", index, "tools"), `input[${index}].tools`),
      );
      own.push(entryOf(item, tools));
    } else own.push(entryOf(item));
  }
  const entries = earlier.concat(own);
  checkSize(entries.length, MAX_ITEMS, "items");
  checkSize(sizeOf(entries), MAX_CONVERSATION_BYTES, "bytes");
  const fieldOf = (index: number): string =>
    index < earlier.length ? "previous_response_id" : `input[${places[index - earlier.length]}]`;
  return { previous, entries, own, fieldOf, recalledBytes };
}

export function sizeOf(entries: readonly Entry[]): number {
  return entries.reduce((sum, { bytes }) => sum + bytes, 0);
}

export function checkSize(size: number, most: number, unit: string): void {
  if (size <= most) return;
  const message = `input must have at most ${most} ${unit}, with the stored ones that it uses, got ${size}`;
  throw new StatorError(Code.InvalidArgument, message, { field: "input", reason: CONTEXT_EXCEEDED });
}
