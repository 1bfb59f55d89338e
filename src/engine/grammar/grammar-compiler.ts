import { orAbort } from "../../common/abort.js";
import type { GrammarResult } from "./compile-thread.js";
import type { Form } from "./constraint-grammar.js";
import type { VocabularyImage } from "./memory-image.js";
import { type CompileLimits, SharedCompiler } from "./shared-compiler.js";
import type { Vocabulary } from "./vocabulary.js";

/** Plain data, and cheap to post to another thread, as the bulk of it is shared memory. */
export interface CompiledGrammar extends GrammarResult {
  /** The same for the same constraint. */
  key: string;
  base: VocabularyImage;
}

/** Compiles constraints for XGrammar. */
export class GrammarCompiler extends SharedCompiler<CompiledGrammar> {
  #base: Promise<VocabularyImage> | undefined;

  /** `vocabulary` is called when the first constraint arrives. */
  constructor(
    private readonly vocabulary: () => Vocabulary,
    limits: Partial<CompileLimits> = {},
  ) {
    super(({ changes }) => changes.bytes.length, limits);
  }

  protected async build(key: string, form: Form, signal: AbortSignal): Promise<CompiledGrammar> {
    const base = await orAbort(this.#prepare(), signal);
    const job = { form, base, maxBytes: this.limits.compileBytes };
    return { key, base, ...(await this.onThread(signal, (thread) => thread.call("compile", job))) };
  }

  #prepare(): Promise<VocabularyImage> {
    this.#base ??= this.threads
      .run(this.closing.signal, (thread) => thread.call("prepare", this.vocabulary()))
      .catch((error) => {
        this.#base = undefined;
        throw error;
      });
    return this.#base;
  }
}
