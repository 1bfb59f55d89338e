import { once } from "node:events";
import { Worker } from "node:worker_threads";
import { type Code, StatorError } from "../../common/stator-error.js";
import type { Form } from "./constraint-grammar.js";
import type { GrammarImage, VocabularyImage } from "./memory-image.js";
import type { Vocabulary } from "./vocabulary.js";

// Through dist/, so that the compiled file is found from the TypeScript source as well.
const THREAD_ENTRY = new URL("../../../dist/engine/grammar/compile-thread.js", import.meta.url);
const MAX_HEAP_MB = 256;

export interface GrammarJob {
  form: Form;
  base: VocabularyImage;
  maxBytes: number;
}

export interface GrammarResult {
  changes: GrammarImage;
  /** For StringBudget. */
  budgets: number[];
}

export type CompileJob = GrammarJob | { vocabulary: Vocabulary };

export type CompileReply =
  { result: GrammarResult | VocabularyImage } | { code: Code; message: string; field: string | undefined };

/** A thread that runs one job at a time. It starts when it is needed, and again after a job that had to be ended. */
export class CompileLane {
  #thread: Worker | undefined;

  run(job: GrammarJob, signal: AbortSignal): Promise<GrammarResult>;
  run(job: { vocabulary: Vocabulary }, signal: AbortSignal): Promise<VocabularyImage>;
  async run(job: CompileJob, signal: AbortSignal): Promise<GrammarResult | VocabularyImage> {
    signal.throwIfAborted();
    this.#thread ??= startThread();
    const thread = this.#thread;
    let reply: CompileReply;
    try {
      thread.postMessage(job);
      [reply] = await once(thread, "message", { signal });
    } catch (error) {
      await this.close();
      throw signal.aborted ? signal.reason : error;
    }
    if ("result" in reply) return reply.result;
    throw new StatorError(reply.code, reply.message, { field: reply.field });
  }

  async close(): Promise<void> {
    const thread = this.#thread;
    this.#thread = undefined;
    await thread?.terminate();
  }
}

function startThread(): Worker {
  const thread = new Worker(THREAD_ENTRY, { execArgv: [], resourceLimits: { maxOldGenerationSizeMb: MAX_HEAP_MB } });
  // The job that is running hears of an error. One that comes after its job was ended concerns nobody.
  thread.on("error", () => {});
  // Waiting for a message holds the process open; an idle thread does not.
  thread.unref();
  return thread;
}
