import type { InferenceSession, Tensor } from "onnxruntime-node";
import { messageOf } from "../../../common/stator-error.js";
import { Port } from "../graph-ports.js";

const TRIPWIRE_MESSAGE = "Non tensor type is temporarily not supported";

/** Runs the graph and leaves each result in its tensor of `outputs`, which may share memory with an input. */
export type RunGraph = (
  session: InferenceSession,
  inputs: Record<string, Tensor>,
  outputs: Record<string, Tensor>,
) => Promise<void>;

/**
 * ONNX Runtime writes into the tensors it is given, but its Node binding then copies every output, so a step would
 * cost the whole cache. The binding copies in graph order, after the run, and throws at an output that is not a
 * tensor. Fetching the graph's first output, a sequence, therefore ends the call with all written and nothing copied.
 *
 * This is undocumented, so `chooseRunGraph` tests it before it is trusted.
 */
const runInPlace: RunGraph = async (session, inputs, outputs) => {
  try {
    await session.run(inputs, { [Port.tripwire]: null, ...outputs });
  } catch (error) {
    if (messageOf(error).includes(TRIPWIRE_MESSAGE)) return;
    throw error;
  }
  throw new Error("the runtime copied its outputs");
};

/** Uses documented behaviour only. */
const runCopying: RunGraph = async (session, inputs, outputs) => {
  const results = await session.run(inputs, Object.keys(outputs));
  for (const [name, tensor] of Object.entries(outputs)) {
    (tensor.data as Float32Array).set(results[name]!.data as Float32Array);
  }
};

/** Chooses the in-place run if `probe`, which gives all that a few fresh steps wrote, sees no difference in it. */
export async function chooseRunGraph(
  probe: (run: RunGraph) => Promise<Float32Array[]>,
  warn: (message: string) => void,
): Promise<RunGraph> {
  const expected = await probe(runCopying);
  try {
    const actual = await probe(runInPlace);
    if (!expected.every((values, index) => areClose(values, actual[index]!))) throw new Error("its results differ");
    return runInPlace;
  } catch (error) {
    warn(`The in-place KV cache failed its self-test (${messageOf(error)}). Each step will copy the cache, slowly.`);
    return runCopying;
  }
}

/** The two runs see memory of different alignment, which may reorder a sum. */
function areClose(expected: Float32Array, actual: Float32Array): boolean {
  return expected.every((value, index) => Math.abs(value - actual[index]!) <= 1e-3 * (1 + Math.abs(value)));
}
