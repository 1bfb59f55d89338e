import { LRUCache } from "lru-cache";
import { type Code, quote, StatorError } from "../../common/stator-error.js";
import type { Caller } from "../../rpc/admission.js";
import type { Item } from "./items.js";
import type { ClientTool } from "./tool-definitions.js";

/** An item of a conversation. */
export interface Entry {
  item: Item;
  /** Those that the item adds. */
  tools: ClientTool[];
  /** About how much memory it takes. */
  bytes: number;
}

/** One request and its answer. It points to the turn before it, so a conversation is kept once however long it gets. */
export interface StoredTurn {
  id: string;
  previous: StoredTurn | undefined;
  /** The input, and then the output. */
  entries: Entry[];
  inputCount: number;
}

interface StoredResponse {
  turn: StoredTurn;
  json: string;
}

export const STORE_LIMITS = { bytes: 128 * 1024 * 1024, idleHours: 24 };

/** Of the bookkeeping for one response. */
const OVERHEAD_BYTES = 1024;

/** The responses that a gateway keeps in memory. Each caller sees only its own. */
export class ResponseStore {
  readonly #shelves = new Map<Caller, Shelf>();

  constructor(private readonly limits = STORE_LIMITS) {}

  get bytes(): number {
    let total = 0;
    for (const { bytes } of this.#shelves.values()) total += bytes;
    return total;
  }

  /** Whoever holds the most makes room, so no caller can push another below an equal share. */
  put(caller: Caller, turn: StoredTurn, json: string): void {
    const shelf = this.#shelves.get(caller) ?? new Shelf(this.limits.idleHours, () => this.#shelves.delete(caller));
    this.#shelves.set(caller, shelf);
    shelf.put({ turn, json });
    while (this.bytes > this.limits.bytes)
      [...this.#shelves.values()].reduce((most, other) => (other.bytes > most.bytes ? other : most)).responses.pop();
  }

  get(caller: Caller, id: string): StoredResponse | undefined {
    return this.#shelves.get(caller)?.responses.get(id);
  }

  async delete(caller: Caller, id: string): Promise<void> {
    this.#shelves.get(caller)?.responses.delete(id);
  }

  /** Those that have responses here. */
  get callers(): Caller[] {
    return [...this.#shelves.keys()];
  }

  /** Has `get` find those of `ids` that are kept elsewhere. By itself a store has no elsewhere. */
  async gather(_caller: Caller, _ids: readonly string[]): Promise<void> {}

  /** The same whether the id is unknown or another caller's. */
  missing(code: Code, field: string, id: string, reason: string): StatorError {
    const message =
      `${field} ${quote(id)} is not stored here. A response is kept for its API key, in the memory of the gateway ` +
      `that made it, until that is full or it is unused for ${this.limits.idleHours} hours. With several gateways, ` +
      "send a conversation to one of them, or send the whole of it in input";
    return new StatorError(code, message, { field, reason });
  }
}

/** One caller's responses. A turn counts, and is kept, for as long as its response or a later turn needs it. */
class Shelf {
  readonly responses: LRUCache<string, StoredResponse>;
  readonly #holders = new Map<StoredTurn, number>();
  bytes = 0;

  constructor(idleHours: number, onEmpty: () => void) {
    this.responses = new LRUCache({
      ttl: idleHours * 3_600_000,
      ttlAutopurge: true,
      perf: Date,
      updateAgeOnGet: true,
      dispose: ({ turn, json }) => {
        this.bytes -= bytesOf(json);
        this.#hold(turn, -1);
        if (this.#holders.size === 0) onEmpty();
      },
    });
  }

  put(response: StoredResponse): void {
    this.bytes += bytesOf(response.json);
    this.#hold(response.turn, 1);
    this.responses.set(response.turn.id, response);
  }

  /** A turn that gains its first holder, or loses its last, does the same to the turn before it. */
  #hold(last: StoredTurn, change: 1 | -1): void {
    for (let turn: StoredTurn | undefined = last; turn; turn = turn.previous) {
      const before = this.#holders.get(turn) ?? 0;
      if (before + change === 0) this.#holders.delete(turn);
      else this.#holders.set(turn, before + change);
      if (before > 0 && before + change > 0) return;
      this.bytes += change * turn.entries.reduce((sum, { bytes }) => sum + bytes, OVERHEAD_BYTES);
    }
  }
}

export function entryOf(item: Item, tools: ClientTool[] = []): Entry {
  // In a prompt, a custom tool's input is escaped, which can make it six times as long.
  const escaped = item.type === "custom_tool_call" ? JSON.stringify(item.input) : "";
  return { item, tools, bytes: bytesOf([item, tools, escaped]) };
}

/** At least the memory that plain data takes. */
function bytesOf(value: unknown): number {
  if (typeof value === "string") return 32 + 2 * value.length;
  if (typeof value !== "object" || value === null) return 16;
  let bytes = 64;
  if (Array.isArray(value)) for (const member of value) bytes += bytesOf(member);
  else for (const key in value) bytes += 2 * key.length + 16 + bytesOf(value[key as keyof object]);
  return bytes;
}

/** Every entry up to the end of a turn, oldest first. */
export function entriesThrough(last: StoredTurn | undefined): Entry[] {
  const turns: StoredTurn[] = [];
  for (let turn = last; turn; turn = turn.previous) turns.push(turn);
  return turns.reverse().flatMap(({ entries }) => entries);
}
