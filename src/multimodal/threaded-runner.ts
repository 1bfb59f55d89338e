import { Code, messageOf, StatorError } from "../common/stator-error.js";
import { Thread } from "../common/thread.js";
import { disableTelemetry } from "../engine/onnx/runtime.js";
import type { PieceRunner } from "./media.js";
import type { PieceMethods, PieceSetup } from "./piece-thread.js";

/** A PieceRunner on a thread of its own. Pieces run one at a time, in the order given. */
export async function startThreadedRunner(setup: PieceSetup): Promise<PieceRunner> {
  disableTelemetry();
  const thread = new Thread<PieceMethods>("multimodal/piece-thread.js");
  await thread.call("open", setup).catch((cause) => thread.end().then(() => fail(cause)));
  return { run: (piece) => thread.call("run", piece).catch(fail), close: () => thread.end() };
}

function fail(cause: unknown): never {
  throw new StatorError(Code.Internal, `the media model failed: ${messageOf(cause)}`, { cause });
}
