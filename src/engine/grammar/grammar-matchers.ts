// XGrammar cannot serialise a grammar, so a CompiledGrammar is an image of the memory in which it was compiled, and
// each grammar in use gets an instance of XGrammar here. `mask` and `accept` never throw: if the library fails on a
// sequence, `mask` leaves the logits alone and `accept` is false from then on, and the caller must end that request.
import type { CompiledGrammar } from "./grammar-compiler.js";
import { GrammarHosts, type Host } from "./grammar-hosts.js";
import { MAX_BUDGETS, StringBudget } from "./string-budget.js";
import { applyBitmask, isAllowed } from "./token-bitmask.js";
import { loadXGrammar, type MatcherHandle } from "./xgrammar.js";

/** Lives on the engine's thread. */
export class GrammarMatchers {
  #hosts: GrammarHosts | undefined;

  async open(grammar: CompiledGrammar): Promise<GrammarMatcher> {
    const instantiate = await loadXGrammar();
    this.#hosts ??= new GrammarHosts(instantiate);
    return new GrammarMatcher(this.#hosts, grammar);
  }
}

export class GrammarMatcher {
  /** The accepted tokens, StringBudget's markers included, to replay in a new instance. */
  readonly #accepted: number[] = [];
  readonly #budget: StringBudget;
  #host: Host | undefined;
  #handle: MatcherHandle | undefined;
  /** The mask for the next token, once it has been asked for. */
  #words: Int32Array | undefined;
  #state: "matching" | "stopped" | "dead" = "matching";

  constructor(
    private readonly hosts: GrammarHosts,
    private readonly grammar: CompiledGrammar,
  ) {
    this.#budget = new StringBudget(grammar.base.vocabulary, grammar.budgets);
  }

  /** Sets forbidden tokens' logits to -Infinity. */
  mask(logits: Float32Array): void {
    const { ends, stopTokenIds } = this.grammar.base.vocabulary;
    if (this.#state === "stopped") {
      for (let id = 0; id < logits.length; id++) if (!stopTokenIds.includes(id)) logits[id] = -Infinity;
      return;
    }
    const words = this.#nextMask();
    if (!words) return;
    applyBitmask(words, ends.length, logits);
    this.#budget.mask(logits);
  }

  /** Whether the answer would be valid if it ended here. */
  mayEnd(): boolean {
    if (this.#state === "stopped") return true;
    const words = this.#nextMask();
    return words !== undefined && this.grammar.base.vocabulary.stopTokenIds.some((id) => isAllowed(words, id));
  }

  /** False if the token is not allowed. */
  accept(token: number): boolean {
    const { ends, stopTokenIds } = this.grammar.base.vocabulary;
    const stops = stopTokenIds.includes(token);
    if (this.#state === "stopped") return stops;
    if (ends[token] === undefined) return false;
    // A string's length budget is read from the mask, and no mask was made for replayed tokens.
    if (this.grammar.budgets.length > 0 && !(this.#nextMask() && this.#budget.fits(token))) return false;
    if (!this.#advance(token)) return false;
    this.#budget.advance(token);
    if (stops) this.#state = "stopped";
    return true;
  }

  close(): void {
    if (this.#host && this.#state !== "dead") {
      if (!this.#host.broken) this.#call((handle) => handle.delete());
      this.hosts.release(this.#host);
    }
    this.#state = "dead";
    this.#host = this.#handle = this.#words = undefined;
  }

  #advance(token: number): boolean {
    if (!this.#call((handle) => handle.AcceptToken(token, false))) return false;
    this.#accepted.push(token);
    this.#words = undefined;
    return true;
  }

  #nextMask(): Int32Array | undefined {
    this.#words ??= this.#call((handle, { instance: { bindings } }) => {
      const vector = handle.GetNextTokenBitmask(this.grammar.base.vocabulary.ends.length + MAX_BUDGETS + 1);
      const words = bindings.vecIntToView(vector).slice();
      vector.delete();
      return words;
    });
    const marker = this.#words && this.#budget.read(this.#words);
    return marker !== undefined && this.#advance(marker) ? this.#nextMask() : this.#words;
  }

  #call<Result>(work: (handle: MatcherHandle, host: Host) => Result): Result | undefined {
    if (this.#state === "dead") return undefined;
    try {
      if (!this.#host || this.#host.broken) this.#attach();
      return work(this.#handle!, this.#host!);
    } catch {
      if (this.#host && !this.#host.broken) this.hosts.discard(this.#host);
      this.#state = "dead";
      this.#words = undefined;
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
