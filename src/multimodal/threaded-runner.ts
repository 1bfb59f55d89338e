import { Worker } from "node:worker_threads";
import { Code, messageOf, StatorError } from "../common/stator-error.js";
import { disableTelemetry } from "../engine/onnx/runtime.js";
import type { PieceResult, PieceRunner } from "./media.js";
import type { ConvertedMediaModel } from "./media-models.js";

// Through dist/, so that the compiled file is found from the TypeScript source as well.
const THREAD_ENTRY = new URL("../../dist/multimodal/piece-thread.js", import.meta.url);

export interface ThreadSetup {
  converted: ConvertedMediaModel;
  session: { threads: number; spin: boolean };
}

/** One for the start, then one for each piece, in order. */
export interface ThreadReply {
  result?: PieceResult;
  error?: string;
}

/** A PieceRunner on a thread of its own. Pieces run one at a time, in the order given. */
export async function startThreadedRunner(setup: ThreadSetup): Promise<PieceRunner> {
  disableTelemetry();
  const thread = new Worker(THREAD_ENTRY, { workerData: setup, execArgv: [] });
  const awaiting: ((reply: ThreadReply) => void)[] = [];
  let ended: ThreadReply | undefined;
  thread.on("message", (reply: ThreadReply) => awaiting.shift()?.(reply));
  thread.on("error", (error) => {
    ended = { error: messageOf(error) };
  });
  const exited = new Promise((resolve) => thread.once("exit", resolve)).then(() => {
    ended ??= { error: "its thread has ended" };
    for (const resolve of awaiting.splice(0)) resolve(ended);
  });
  const nextResult = async (): Promise<PieceResult | undefined> => {
    const { result, error } = ended ?? (await new Promise<ThreadReply>((resolve) => awaiting.push(resolve)));
    if (error !== undefined) throw new StatorError(Code.Internal, `the media model failed: ${error}`);
    return result;
  };

  await nextResult();
  return {
    async run(piece) {
      thread.postMessage(piece);
      return (await nextResult())!;
    },
    close() {
      thread.postMessage(null);
      return exited;
    },
  };
}
