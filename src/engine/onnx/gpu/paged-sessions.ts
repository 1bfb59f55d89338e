import { stat } from "node:fs/promises";
import { dirname, join } from "node:path";
import type { InferenceSession } from "onnxruntime-node";
import { type ConvertedModel, layoutOf } from "../convert/convert.js";
import { WEIGHTS_FILE } from "../convert/weight-layout.js";
import { buildPagedGraph } from "./paged-graph.js";
import { openGraph } from "./providers.js";
import type { ProductKernel } from "./quantized-product.js";

/** For a pass of up to this many tokens, the "rows" kernel is faster than "tiles". */
const FEW_TOKENS = 64;
/** A second kernel needs a second copy of the weights, which only a small model can afford. */
const MOST_COPIED_BYTES = 2 ** 30;

export interface SessionSetup {
  model: ConvertedModel;
  sampledVocabSize: number;
  /** If set, closing the sessions writes profiles to files whose paths start with this. */
  profilePrefix?: string | undefined;
}

/** The paged graph on a GPU, once for each kernel of its matrix products that is worth having. */
export class PagedSessions {
  readonly #sessions = new Map<ProductKernel, InferenceSession>();

  constructor(private readonly setup: SessionSetup) {}

  /** Call `close` even if this fails. */
  async open(): Promise<void> {
    const { model, sampledVocabSize, profilePrefix } = this.setup;
    const folder = dirname(model.graphPath);
    const layout = layoutOf(model);
    const kernels: ProductKernel[] = ["tiles"];
    const { size } = await stat(join(folder, WEIGHTS_FILE));
    if (model.precision !== "f32" && size <= MOST_COPIED_BYTES) kernels.push("rows");
    for (const kernel of kernels) {
      const session = await openGraph(buildPagedGraph(model.spec, layout, sampledVocabSize, kernel), {
        extra: { session: { model_external_initializers_file_folder_path: folder } },
        ...(profilePrefix && { enableProfiling: true, profileFilePrefix: `${profilePrefix}-${kernel}` }),
      });
      this.#sessions.set(kernel, session);
    }
  }

  bestFor(tokens: number): InferenceSession {
    return (tokens <= FEW_TOKENS && this.#sessions.get("rows")) || this.#sessions.get("tiles")!;
  }

  async close(): Promise<void> {
    for (const session of this.#sessions.values()) {
      if (this.setup.profilePrefix) session.endProfiling();
      await session.release();
    }
  }
}
