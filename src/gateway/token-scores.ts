import type { TokenScore } from "../gen/stator/v1/generate_pb.js";
import type { TextModel } from "../prompt/text-model.js";

/** Gives a worker's scores, and their alternatives, the bytes of their tokens. */
export function spellScores(scores: TokenScore[], text: TextModel): TokenScore[] {
  for (const score of scores) {
    score.piece = text.tokenPiece(score.tokenId);
    spellScores(score.top, text);
  }
  return scores;
}
