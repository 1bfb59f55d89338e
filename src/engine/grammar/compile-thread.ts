// The entry point of a thread that compiles grammars. It is terminated if one takes too long.
import { parentPort } from "node:worker_threads";
import { StatorError } from "../../common/stator-error.js";
import type { CompileJob, CompileReply, GrammarJob, GrammarResult } from "./compile-lane.js";
import { toGrammar } from "./constraint-grammar.js";
import { captureGrammar, captureVocabulary, restore } from "./memory-image.js";
import { tooComplex } from "./schema-errors.js";
import { loadXGrammar } from "./xgrammar.js";

const port = parentPort!;
const instantiate = await loadXGrammar();

/** Each grammar gets a new instance, so nothing that one leaks or breaks reaches the next. */
function compile({ form, base, maxBytes }: GrammarJob): GrammarResult {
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

function run(job: CompileJob): CompileReply {
  try {
    return { result: "form" in job ? compile(job) : captureVocabulary(instantiate, job.vocabulary) };
  } catch (error) {
    const { code, message, field } = StatorError.from(
      error instanceof RangeError ? tooComplex("it is too large or too deep") : error,
    );
    return { code, message, field };
  }
}

port.on("message", (job: CompileJob) => port.postMessage(run(job)));
