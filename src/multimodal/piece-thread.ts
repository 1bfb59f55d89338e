// The entry point of the thread that runs a media model. A run blocks its thread, so it must not share one with RPCs.
import { serveCalls } from "../common/thread.js";
import { openAudioRunner } from "./audio/audio-runner.js";
import type { Piece, PieceResult, PieceRunner } from "./media.js";
import type { ConvertedMediaModel } from "./media-models.js";
import { openVisionRunner } from "./vision/vision-runner.js";

export type PieceSetup = ConvertedMediaModel & { session: { threads: number; spin: boolean } };
export type PieceMethods = typeof methods;

let runner: PieceRunner | undefined;

const methods = {
  async open({ modality, model, session }: PieceSetup): Promise<void> {
    runner = await (modality === "vision" ? openVisionRunner(model, session) : openAudioRunner(model, session));
  },
  run: (piece: Piece): Promise<PieceResult> => runner!.run(piece),
};

await serveCalls(methods);
await runner?.close();
