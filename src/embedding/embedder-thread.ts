// The entry point of a thread that runs an embedding model. A run blocks its thread, so it must not share one with RPCs.
import type { InferenceSession } from "onnxruntime-node";
import { serveCalls } from "../common/thread.js";
import { openSession, type ThreadOptions } from "../engine/onnx/open-session.js";
import { loadRuntime } from "../engine/onnx/runtime.js";
import { Port } from "./graph/ports.js";

/** Inputs of one length, end to end. */
export interface Pass {
  rows: number;
  tokens: Int32Array;
  tokenTypes: Int32Array;
  poolFrom: number;
}
export type EmbedderMethods = typeof methods;

let session: InferenceSession | undefined;

const methods = {
  async open({ graphPath, ...threads }: ThreadOptions & { graphPath: string }): Promise<void> {
    session = await openSession(graphPath, threads);
  },
  async run({ rows, tokens, tokenTypes, poolFrom }: Pass): Promise<Float32Array> {
    const { Tensor } = await loadRuntime();
    const shape = [rows, tokens.length / rows];
    const outputs = await session!.run({
      [Port.tokens]: new Tensor(tokens, shape),
      [Port.tokenTypes]: new Tensor(tokenTypes, shape),
      [Port.poolFrom]: new Tensor(BigInt64Array.of(BigInt(poolFrom))),
    });
    return outputs[Port.results]!.data as Float32Array;
  },
};

await serveCalls(methods);
await session?.release();
