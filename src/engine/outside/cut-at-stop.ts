import type { EngineOutput } from "../engine.js";

/** Ends an answer at its first stop token, for a server that does not. */
export function cutAtStop(output: EngineOutput, stopTokenIds: readonly number[]): EngineOutput {
  const stopAt = output.tokens.findIndex((token) => stopTokenIds.includes(token));
  if (stopAt < 0) return output;
  const scores = output.scores?.slice(0, stopAt + 1);
  return { ...output, tokens: output.tokens.slice(0, stopAt + 1), ...(scores && { scores }), finish: "stop" };
}
