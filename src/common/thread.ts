import { on } from "node:events";
import { parentPort, type ResourceLimits, Worker } from "node:worker_threads";
import { type Code, messageOf, StatorError, type StatorErrorOptions } from "./stator-error.js";

// Through dist/, so that the compiled files are found from the TypeScript source as well.
const DIST = new URL("../../dist/", import.meta.url);

/** What a thread offers. Arguments and results must be plain data. */
type Methods = Record<string, (argument: never) => unknown>;
type Call = { method: string; argument: unknown; wantsReply: boolean };
/** A copied error keeps its stack but loses its class, so a StatorError's own fields travel beside it. */
type Reply = { reply: unknown; error?: unknown; status?: StatorErrorOptions & { code: Code } };

/** A worker thread whose entry point calls `serveCalls`. It runs one call at a time, in the order given. */
export class Thread<Api extends Methods, Event extends object = never> extends Worker {
  readonly #awaiting: ((reply: Reply) => void)[] = [];
  readonly #exited = new Promise<void>((resolve) => this.once("exit", () => resolve()));
  #ending: Error | undefined;

  /** `entry` is a path under dist/. `onEvent` gets what the thread posts by itself, with no wrapping. */
  constructor(entry: string, options: { onEvent?(event: Event): void; resourceLimits?: ResourceLimits } = {}) {
    super(new URL(entry, DIST), { execArgv: [], resourceLimits: options.resourceLimits });
    this.on("message", (message: Reply | Event) => {
      if ("reply" in message) this.#awaiting.shift()?.(message);
      else options.onEvent?.(message);
    });
    this.on("error", (error: Error) => this.#rejectCalls(error));
    this.on("exit", () => this.#rejectCalls(new Error("its thread has ended")));
  }

  get hasEnded(): boolean {
    return this.#ending !== undefined;
  }

  async call<Name extends keyof Api>(
    method: Name,
    argument: Parameters<Api[Name]>[0],
  ): Promise<Awaited<ReturnType<Api[Name]>>> {
    if (this.#ending) throw this.#ending;
    this.postMessage({ method, argument, wantsReply: true });
    const { reply, error, status } = await new Promise<Reply>((resolve) => this.#awaiting.push(resolve));
    if (error) throw status ? new StatorError(status.code, messageOf(error), status) : error;
    return reply as Awaited<ReturnType<Api[Name]>>;
  }

  /** A call with no reply. If the method throws, the thread crashes. */
  send<Name extends keyof Api>(method: Name, argument: Parameters<Api[Name]>[0], transfer?: ArrayBuffer[]): void {
    this.postMessage({ method, argument, wantsReply: false }, transfer);
  }

  /** Lets the thread run out of work. To `terminate` it while it runs native code would abort the process. */
  end(): Promise<void> {
    this.postMessage(null);
    return this.#exited;
  }

  #rejectCalls(error: Error): void {
    this.#ending ??= error;
    for (const resolve of this.#awaiting.splice(0)) resolve({ reply: undefined, error: this.#ending });
  }
}

/** The thread's side of `Thread`. Resolves after `end`. */
export async function serveCalls(methods: Methods): Promise<void> {
  const port = parentPort!;
  for await (const [call] of on(port, "message") as AsyncIterable<[Call | null]>) {
    if (!call) return port.close();
    try {
      const reply = await methods[call.method]!(call.argument as never);
      if (call.wantsReply) port.postMessage({ reply });
    } catch (error) {
      if (!call.wantsReply) throw error;
      const status =
        error instanceof StatorError
          ? { code: error.code, field: error.field, reason: error.reason, overflow: error.overflow }
          : undefined;
      port.postMessage({ reply: undefined, error, status } satisfies Reply);
    }
  }
}
