import { join } from "node:path";
import { decoderTensors } from "../../engine/onnx/convert/checkpoint-tensors.js";
import type { GraphRecipe } from "../../engine/onnx/convert/convert-graph.js";
import { renameTensors, type Tensors } from "../../engine/onnx/convert/tensor-shapes.js";
import { listTensors } from "../../model/safetensors.js";
import type { BodySpec, EmbeddingSpec } from "../embedding-spec.js";
import { buildEmbeddingGraph } from "./embedding-graph.js";

/** Raise it with any change to the nodes, so that older conversions are not reused. */
const GRAPH_VERSION = 2;
/** Heads for other tasks, and tables that follow from the config. */
const UNUSED_TENSOR = /^(pooler|cls|lm_head|classifier|score)\.|\.(position_ids|inv_freq)$/;

export function recipeOf(directory: string, spec: EmbeddingSpec): GraphRecipe {
  const { kind, body, head } = spec;
  const folders = head.steps.flatMap((step) => (step.type === "dense" && step.folder) || []);
  const weightsIn = (folder: string): string => join(directory, folder, "model.safetensors");
  return {
    part: kind,
    settings: [GRAPH_VERSION, body, head],
    otherFiles: folders.map(weightsIn),
    build: (graph) => buildEmbeddingGraph(graph, spec),
    async rename(stored) {
      const tensors = bodyTensors(stored, body);
      for (const folder of folders) {
        for (const [name, tensor] of await listTensors([weightsIn(folder)])) tensors.set(`${folder}/${name}`, tensor);
      }
      return tensors;
    },
    mayIgnore: (name) => UNUSED_TENSOR.test(name),
  };
}

/** A model that was saved with a head has a prefix on the names of its other tensors, and a bare one has none. */
function bodyTensors(stored: Tensors, body: BodySpec): Tensors {
  if ("decoder" in body) {
    const prefixed = renameTensors(stored, (name) => name.replace(/^(?=(embed_tokens|layers|norm)\.)/, "model."));
    return decoderTensors(prefixed, body.decoder);
  }
  return renameTensors(stored, (name) =>
    (name.startsWith(body.prefix) ? name.slice(body.prefix.length) : name)
      // The first BERT checkpoints keep TensorFlow's names.
      .replace(/\.gamma$/, ".weight")
      .replace(/\.beta$/, ".bias"),
  );
}
