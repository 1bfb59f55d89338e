import { runWindow } from "../common/run-window.js";
import { Code, messageOf, StatorError } from "../common/stator-error.js";
import { Thread } from "../common/thread.js";
import type { ThreadOptions } from "../engine/onnx/open-session.js";
import { disableTelemetry } from "../engine/onnx/runtime.js";
import { NO_LIMITS } from "../tokenizer/bounded-encoder.js";
import type { EmbedderInput } from "./embedder.js";
import type { EmbedderMethods, Pass } from "./embedder-thread.js";

/** Short inputs share a pass up to this many tokens. Beyond it, activations no longer fit a core's cache. */
export const PASS_TOKENS = 256;
/** Each session has its own copy of the weights, and the copies together may take this much. */
const COPIES_BYTES = 512 * 2 ** 20;
const MAX_SESSIONS = 8;

/**
 * Threads that share a pass wait for each other after each of its small operators, so it is faster to give each
 * thread a session and passes of its own.
 */
export function sessionCount(threads: number, weightBytes: number): number {
  let count = Math.max(1, Math.min(threads, MAX_SESSIONS, Math.floor(COPIES_BYTES / weightBytes)));
  // Unequal shares would leave a batch waiting for its slowest session.
  while (count > 1 && threads % count > threads / 8) count--;
  return count;
}

interface Session {
  thread: Thread<EmbedderMethods>;
  /** In the passes that it has been sent and has not finished. */
  tokens: number;
}

/** Runs batches on several sessions of one graph. Batches take turns pass by pass, so a small one is soon done. */
export class SessionPool {
  readonly #sessions: Session[];

  private constructor(count: number) {
    this.#sessions = Array.from({ length: count }, () => ({
      thread: new Thread("embedding/embedder-thread.js"),
      tokens: 0,
    }));
  }

  static async open(graphPath: string, count: number, { threads, spin }: ThreadOptions): Promise<SessionPool> {
    disableTelemetry();
    const pool = new SessionPool(count);
    try {
      const options = { graphPath, threads: Math.floor(threads / count), spin };
      // In turn, since loading briefly takes more memory than running.
      for (const { thread } of pool.#sessions) await thread.call("open", options);
      return pool;
    } catch (error) {
      await pool.close();
      throw error;
    }
  }

  async run(batch: readonly EmbedderInput[]): Promise<Float32Array[]> {
    const results = new Array<Float32Array>(batch.length);
    const runGroup = async (group: number[]): Promise<void> => {
      const values = await this.#runPass(passOf(group.map((index) => batch[index]!)));
      const width = values.length / group.length;
      for (const [row, index] of group.entries()) results[index] = values.slice(row * width, (row + 1) * width);
    };
    await runWindow(groupByLength(batch), () => this.#sessions.length, NO_LIMITS.signal, runGroup);
    return results;
  }

  async close(): Promise<void> {
    await Promise.all(this.#sessions.map(({ thread }) => thread.end()));
  }

  async #runPass(pass: Pass): Promise<Float32Array> {
    const session = this.#sessions.reduce((best, other) => (other.tokens < best.tokens ? other : best));
    session.tokens += pass.tokens.length;
    try {
      return await session.thread.call("run", pass);
    } catch (cause) {
      throw new StatorError(Code.Internal, `the embedding model failed: ${messageOf(cause)}`, { cause });
    } finally {
      session.tokens -= pass.tokens.length;
    }
  }
}

/** The indices of the inputs that share each pass. The longest come first, so that the sessions finish together. */
function groupByLength(batch: readonly EmbedderInput[]): number[][] {
  const compare = (first: number, second: number): number =>
    batch[second]!.ids.length - batch[first]!.ids.length || poolFromOf(batch[second]!) - poolFromOf(batch[first]!);
  const groups: number[][] = [];
  for (const index of [...batch.keys()].sort(compare)) {
    const last = groups.at(-1);
    const fits = last && compare(last[0]!, index) === 0 && (last.length + 1) * batch[index]!.ids.length <= PASS_TOKENS;
    if (fits) last.push(index);
    else groups.push([index]);
  }
  return groups;
}

function poolFromOf({ ids, promptTokens = 0 }: EmbedderInput): number {
  return Math.min(promptTokens, ids.length - 1);
}

function passOf(inputs: readonly EmbedderInput[]): Pass {
  const { length } = inputs[0]!.ids;
  const tokens = new Int32Array(inputs.length * length);
  const tokenTypes = new Int32Array(tokens.length);
  for (const [row, { ids, typeIds = [] }] of inputs.entries()) {
    tokens.set(ids, row * length);
    tokenTypes.set(typeIds, row * length);
  }
  return { rows: inputs.length, tokens, tokenTypes, poolFrom: poolFromOf(inputs[0]!) };
}
