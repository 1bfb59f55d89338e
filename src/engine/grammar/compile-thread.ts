// The entry point of a thread that compiles grammars. It is terminated if one takes too long.
import { serveCalls } from "../../common/thread.js";
import { type Form, toGrammar } from "./constraint-grammar.js";
import { toGbnf } from "./gbnf.js";
import { captureGrammar, captureVocabulary, type GrammarImage, restore, type VocabularyImage } from "./memory-image.js";
import { tooComplex } from "./schema-errors.js";
import type { Vocabulary } from "./vocabulary.js";
import { loadXGrammar } from "./xgrammar.js";

export interface GrammarResult {
  changes: GrammarImage;
  /** For StringBudget. */
  budgets: number[];
}

export type CompileMethods = typeof methods;

const instantiate = await loadXGrammar();

/** Each grammar gets a new instance, so nothing that one leaks or breaks reaches the next. */
function compile({ form, base, maxBytes }: { form: Form; base: VocabularyImage; maxBytes: number }): GrammarResult {
  const { ebnf, budgets } = toGrammar(form);
  const { instance, compiler } = restore(instantiate, maxBytes, base);
  try {
    const grammar = compiler.CompileGrammar(instance.bindings.Grammar.FromEBNF(ebnf, "root"));
    return { changes: captureGrammar(instance, base, grammar), budgets };
  } catch {
    throw tooComplex(
      instance.exhausted ? `it needs more than ${maxBytes / 2 ** 20} MiB` : "the grammar engine gave up",
    );
  }
}

const methods = { compile, toGbnf, prepare: (vocabulary: Vocabulary) => captureVocabulary(instantiate, vocabulary) };

await serveCalls(methods);
