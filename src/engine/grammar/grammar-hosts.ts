import { LRUCache } from "lru-cache";
import type { CompiledGrammar } from "./grammar-compiler.js";
import { type Restored, restore } from "./memory-image.js";
import type { Instantiate } from "./xgrammar.js";

/** For the parser states of all the sequences that share a grammar. */
const MATCHING_BYTES = 512 * 1024 * 1024;
const IDLE_INSTANCES = 8;
const IDLE_BYTES = 256 * 1024 * 1024;

export interface Host extends Restored {
  key: string;
  users: number;
  broken: boolean;
}

/** An instance for each grammar in use, and for the last few that were. Dropping one frees all that it allocated. */
export class GrammarHosts {
  readonly #busy = new Map<string, Host>();
  readonly #idle = new LRUCache<string, Host>({
    max: IDLE_INSTANCES,
    maxSize: IDLE_BYTES,
    sizeCalculation: ({ instance }) => instance.memory.buffer.byteLength,
  });

  constructor(private readonly instantiate: Instantiate) {}

  take({ key, base, changes }: CompiledGrammar): Host {
    let host = this.#busy.get(key) ?? this.#idle.get(key);
    host ??= { ...restore(this.instantiate, MATCHING_BYTES, base, changes), key, users: 0, broken: false };
    this.#idle.delete(key);
    this.#busy.set(key, host);
    host.users++;
    return host;
  }

  release(host: Host): void {
    if (--host.users > 0 || host.broken) return;
    this.#busy.delete(host.key);
    this.#idle.set(host.key, host);
  }

  discard(host: Host): void {
    host.broken = true;
    this.#busy.delete(host.key);
  }
}
