// XGrammar cannot serialise a grammar, so a CompiledGrammar is an image of the memory in which it was compiled, and
// each grammar in use gets an instance of XGrammar here. `mask` and `accept` never throw: if the library fails on a
// sequence, `mask` leaves the logits alone and `accept` is false from then on, and the caller must end that request.
import { LRUCache } from "lru-cache";
import type { CompiledGrammar } from "./grammar-compiler.js";
import { type Restored, restore } from "./memory-image.js";
import { applyBitmask } from "./token-bitmask.js";
import { type Instantiate, loadXGrammar, type MatcherHandle } from "./xgrammar.js";

/** For the parser states of all the sequences that share a grammar. */
const MATCHING_BYTES = 512 * 1024 * 1024;
const IDLE_INSTANCES = 8;
const IDLE_BYTES = 256 * 1024 * 1024;

export interface GrammarMatcher {
  /** Sets forbidden tokens' logits to -Infinity. */
  mask(logits: Float32Array): void;
  /** False if the token is not allowed. */
  accept(token: number): boolean;
  close(): void;
}

interface Host extends Restored {
  key: string;
  users: number;
  broken: boolean;
}

/** Lives on the engine's thread. */
export class GrammarMatchers {
  #hosts: Hosts | undefined;

  async open(grammar: CompiledGrammar): Promise<GrammarMatcher> {
    const instantiate = await loadXGrammar();
    this.#hosts ??= new Hosts(instantiate);
    return new Matcher(this.#hosts, grammar);
  }
}

/** An instance for each grammar in use, and for the last few that were. Dropping one frees all that it allocated. */
class Hosts {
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

class Matcher implements GrammarMatcher {
  readonly #accepted: number[] = [];
  #host: Host | undefined;
  #handle: MatcherHandle | undefined;
  #state: "matching" | "stopped" | "dead" = "matching";

  constructor(
    private readonly hosts: Hosts,
    private readonly grammar: CompiledGrammar,
  ) {}

  mask(logits: Float32Array): void {
    const { tokenCount, stopTokenIds } = this.grammar.base;
    if (this.#state === "stopped") {
      for (let id = 0; id < logits.length; id++) if (!stopTokenIds.includes(id)) logits[id] = -Infinity;
      return;
    }
    this.#call((handle, { instance: { bindings } }) => {
      const vector = handle.GetNextTokenBitmask(tokenCount);
      applyBitmask(bindings.vecIntToView(vector), tokenCount, logits);
      vector.delete();
    });
  }

  accept(token: number): boolean {
    const { tokenCount, stopTokenIds } = this.grammar.base;
    const stops = stopTokenIds.includes(token);
    if (this.#state === "stopped") return stops;
    if (!(token >= 0 && token < tokenCount) || !this.#call((handle) => handle.AcceptToken(token, false))) return false;
    if (stops) this.#state = "stopped";
    else this.#accepted.push(token);
    return true;
  }

  close(): void {
    if (this.#host && this.#state !== "dead") {
      if (!this.#host.broken) this.#call((handle) => handle.delete());
      this.hosts.release(this.#host);
    }
    this.#state = "dead";
    this.#host = this.#handle = undefined;
  }

  #call<Result>(work: (handle: MatcherHandle, host: Host) => Result): Result | undefined {
    if (this.#state === "dead") return undefined;
    try {
      if (!this.#host || this.#host.broken) this.#attach();
      return work(this.#handle!, this.#host!);
    } catch {
      if (this.#host && !this.#host.broken) this.hosts.discard(this.#host);
      this.#state = "dead";
      return undefined;
    }
  }

  /** On first use, so that a request in the queue costs nothing, and again if another sequence broke the instance. */
  #attach(): void {
    this.#host = this.hosts.take(this.grammar);
    this.#handle = new this.#host.instance.bindings.GrammarMatcher(this.#host.grammar, undefined, false, -1);
    for (const token of this.#accepted) this.#handle.AcceptToken(token, false);
  }
}
