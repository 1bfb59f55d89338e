import { pace } from "../../common/pace.js";
import type { Siblings, Topic } from "../../common/siblings.js";
import type { Caller } from "../../rpc/admission.js";
import { checkSize, MAX_CONVERSATION_BYTES, sizeOf } from "./conversation.js";
import { ResponseStore, type StoredTurn } from "./response-store.js";

interface Named {
  keyDigest: string | undefined;
  id: string;
}

interface Copy {
  json: string;
  /** Oldest first. */
  turns: Omit<StoredTurn, "previous">[];
}

/** The store of one of a gateway's several processes. It copies a response from the others when it is asked for one. */
export class SharedResponseStore extends ResponseStore {
  readonly #copies: Topic<Named, Copy | null>;
  readonly #deletions: Topic<Named, null>;

  constructor(siblings: Siblings) {
    super();
    this.#copies = siblings.join("copy response", (named: Named) => this.#copyOf(named));
    this.#deletions = siblings.join("delete response", (named: Named) => {
      const caller = this.#callerOf(named);
      if (caller) void super.delete(caller, named.id);
      return null;
    });
  }

  /** It stops at the first that no process has, since the request then fails. */
  override async gather(caller: Caller, ids: readonly string[]): Promise<void> {
    const turns = new Map<string, StoredTurn>();
    let copiedBytes = 0;
    for (const id of new Set(ids)) {
      if (this.get(caller, id)) continue;
      checkSize(copiedBytes, MAX_CONVERSATION_BYTES, "bytes");
      const copy = (await this.#copies.ask({ keyDigest: caller.keyDigest, id })).find(Boolean);
      if (!copy) return;
      let turn: StoredTurn | undefined;
      for (const next of copy.turns) {
        turn = turns.get(next.id) ?? this.get(caller, next.id)?.turn ?? { ...next, previous: turn };
        turns.set(turn.id, turn);
        copiedBytes += sizeOf(next.entries);
      }
      this.put(caller, turn!, copy.json);
    }
  }

  override async delete(caller: Caller, id: string): Promise<void> {
    await Promise.all([super.delete(caller, id), this.#deletions.ask({ keyDigest: caller.keyDigest, id })]);
  }

  async #copyOf(named: Named): Promise<Copy | null> {
    const caller = this.#callerOf(named);
    const stored = caller && this.get(caller, named.id);
    if (!stored) return null;
    const turns: Copy["turns"] = [];
    for (let turn: StoredTurn | undefined = stored.turn; turn; turn = turn.previous)
      turns.push({ id: turn.id, entries: turn.entries, inputCount: turn.inputCount });
    await pace(turns.reduce((sum, { entries }) => sum + sizeOf(entries), 0) / 200);
    return { json: stored.json, turns: turns.reverse() };
  }

  #callerOf({ keyDigest }: Named): Caller | undefined {
    return this.callers.findLast((caller) => caller.keyDigest === keyDigest);
  }
}
