import { createHash } from "node:crypto";
import { LRUCache } from "lru-cache";
import { orAbort, withAbortScope } from "../../common/abort.js";
import { Code, invalid, StatorError } from "../../common/stator-error.js";
import type { Thread } from "../../common/thread.js";
import type { Constraint } from "../../gen/stator/v1/generate_pb.js";
import { CompilePool } from "./compile-pool.js";
import type { CompileMethods } from "./compile-thread.js";
import type { Form } from "./constraint-grammar.js";
import { tooComplex } from "./schema-errors.js";

const DEFAULT_LIMITS = {
  /** All of a constraint's schemas and markers together. */
  sourceBytes: 1024 * 1024,
  compileMs: 10_000,
  compileBytes: 128 * 1024 * 1024,
  /** Different constraints, compiling or waiting to. */
  pending: 64,
  cachedGrammars: 256,
  cachedBytes: 256 * 1024 * 1024,
};

export type CompileLimits = typeof DEFAULT_LIMITS;

interface Pending<Grammar> {
  result: Promise<Grammar>;
  waiters: number;
  ending: AbortController;
}

/** Compiles constraints on threads of its own. Requests for the same one share the work and the result. */
export abstract class SharedCompiler<Grammar extends {}> {
  protected readonly limits: CompileLimits;
  protected readonly threads = new CompilePool();
  protected readonly closing = new AbortController();
  readonly #cache: LRUCache<string, Grammar>;
  readonly #pending = new Map<string, Pending<Grammar>>();

  constructor(bytesOf: (grammar: Grammar) => number, limits: Partial<CompileLimits> = {}) {
    this.limits = { ...DEFAULT_LIMITS, ...limits };
    const { cachedGrammars: max, cachedBytes: maxSize } = this.limits;
    this.#cache = new LRUCache({ max, maxSize, sizeCalculation: bytesOf });
  }

  /** `key` is the same for the same constraint. */
  protected abstract build(key: string, form: Form, signal: AbortSignal): Promise<Grammar>;

  async compile(form: Constraint["form"], signal: AbortSignal): Promise<Grammar> {
    signal.throwIfAborted();
    this.closing.signal.throwIfAborted();
    if (form.case === undefined) throw invalid("constraint", "must have json_schema, tagged or tag_list", undefined);
    const key = this.#keyOf(form);
    return this.#cache.get(key) ?? this.#join(key, this.#pending.get(key) ?? this.#begin(key, form), signal);
  }

  async close(): Promise<void> {
    this.closing.abort(new StatorError(Code.Unavailable, "The worker is stopping"));
    for (const { ending } of this.#pending.values()) ending.abort(this.closing.signal.reason);
    await this.threads.close();
  }

  #keyOf(form: Form): string {
    const { sourceBytes } = this.limits;
    const texts =
      form.case === "jsonSchema"
        ? [form.value]
        : [form.value.trigger, ...form.value.tags.flatMap(({ begin, jsonSchema, end }) => [begin, jsonSchema, end])];
    const bytes = texts.reduce((sum, text) => sum + Buffer.byteLength(text), 0);
    if (bytes > sourceBytes) throw invalid("json_schema", `must be at most ${sourceBytes} bytes`, bytes);
    return createHash("sha256").update(JSON.stringify(form)).digest("base64");
  }

  #begin(key: string, form: Form): Pending<Grammar> {
    const most = this.limits.pending;
    if (this.#pending.size >= most) {
      throw new StatorError(Code.ResourceExhausted, `${most} schemas are already waiting to be compiled`);
    }
    const ending = new AbortController();
    const result = this.build(key, form, ending.signal).then((grammar) => {
      this.#cache.set(key, grammar);
      return grammar;
    });
    const pending = { result, waiters: 0, ending };
    this.#pending.set(key, pending);
    return pending;
  }

  /** The work ends when the last request that wants it does. */
  async #join(key: string, pending: Pending<Grammar>, signal: AbortSignal): Promise<Grammar> {
    pending.waiters++;
    try {
      return await orAbort(pending.result, signal);
    } finally {
      if (--pending.waiters === 0) {
        this.#pending.delete(key);
        pending.ending.abort();
      }
    }
  }

  /** Runs `job` within the limits on time and memory. */
  protected onThread<Result>(
    signal: AbortSignal,
    job: (thread: Thread<CompileMethods>) => Promise<Result>,
  ): Promise<Result> {
    const { compileMs } = this.limits;
    return withAbortScope(signal, (scope) =>
      this.threads.run(scope.signal, async (thread) => {
        const stopTiming = afterWork(compileMs, () => scope.abort(tooComplex(`it takes more than ${compileMs} ms`)));
        try {
          return await job(thread);
        } catch (error) {
          if (error instanceof RangeError) throw tooComplex("it is too large or too deep");
          const outOfMemory = (error as NodeJS.ErrnoException).code === "ERR_WORKER_OUT_OF_MEMORY";
          throw outOfMemory ? tooComplex("it needs too much memory") : error;
        } finally {
          stopTiming();
        }
      }),
    );
  }
}

/**
 * Calls back once this process has used the CPU for `ms`, and no sooner by the clock, so that a paused or starved host blames
 * no schema. Node 20 cannot tell one thread's CPU time. Returns the way to stop.
 */
function afterWork(ms: number, callback: () => void): () => void {
  const before = process.cpuUsage();
  const check = (): void => {
    const { user, system } = process.cpuUsage(before);
    const leftMs = ms - (user + system) / 1000;
    if (leftMs > 0) timer = setTimeout(check, Math.ceil(leftMs));
    else callback();
  };
  let timer = setTimeout(check, ms);
  return () => clearTimeout(timer);
}
