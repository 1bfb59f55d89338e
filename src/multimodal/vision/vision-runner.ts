import { openSession, type ThreadOptions } from "../../engine/onnx/open-session.js";
import { loadRuntime } from "../../engine/onnx/runtime.js";
import type { PieceRunner } from "../media.js";
import { VisionPort } from "./vision-graph.js";
import type { VisionModel } from "./vision-model.js";

/** Loads a vision model on the CPU. A piece is one tile. */
export async function openVisionRunner(model: VisionModel, options: ThreadOptions): Promise<PieceRunner> {
  const { Tensor } = await loadRuntime();
  const session = await openSession(model.graphPath, options);
  const { tileSize } = model.architecture.tower;
  return {
    async run({ values }) {
      const outputs = await session.run({ [VisionPort.pixels]: new Tensor(values, [1, 3, tileSize, tileSize]) });
      return { embeddings: outputs[VisionPort.embeddings]!.data as Float32Array };
    },
    close: () => session.release(),
  };
}
