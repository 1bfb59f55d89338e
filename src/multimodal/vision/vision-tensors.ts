import { renameTensors, TensorShapes, type Tensors } from "../../engine/onnx/convert/tensor-shapes.js";
import { towerTokens, type VisionArchitecture } from "./vision-architecture.js";

export const TOWER = "vision_model";
export const IDEFICS3_PROJECTION = "connector.modality_projection.proj";
export const LLAVA_PROJECTOR = "multi_modal_projector";

/** Versions of `transformers` differ in what they put before a tower's own names. */
const TOWER_PREFIX = /^(model\.)?(vision_tower\.(vision_model\.)?|vision_model\.)/;
const PROJECTOR_TENSOR = /^(?:model\.)?((?:connector|multi_modal_projector)\..*)/;
/** LLaVA reads a tower's inner states, and so none of what turns the last one into a summary. */
const TOWER_SUMMARY = /^vision_model\.(post_layernorm|head)\./;
const TOWER_LAYER = /^vision_model\.encoder\.layers\.(\d+)\./;

/** The tensors that the vision graph is built from, each of the right shape. */
export function matchVisionTensors(stored: Tensors, architecture: VisionArchitecture): Tensors {
  const tensors = renameTensors(stored, (name) =>
    TOWER_PREFIX.test(name) ? name.replace(TOWER_PREFIX, `${TOWER}.`) : PROJECTOR_TENSOR.exec(name)?.[1],
  );
  return expectedShapes(architecture).select(tensors, (name) => {
    const layer = Number(TOWER_LAYER.exec(name)?.[1]);
    return TOWER_SUMMARY.test(name) || (layer >= layersInUse(architecture) && layer < architecture.tower.layers);
  });
}

export function layersInUse({ tower, projector }: VisionArchitecture): number {
  return projector.family === "llava" ? Math.max(...projector.featureDepths) : tower.layers;
}

function expectedShapes(architecture: VisionArchitecture): TensorShapes {
  const { tower, projector, embeddingSize } = architecture;
  const { hiddenSize, intermediateSize, patchSize } = tower;
  const shapes = new TensorShapes();

  shapes.add(`${TOWER}.embeddings.patch_embedding.weight`, [hiddenSize, 3, patchSize, patchSize]);
  shapes.add(`${TOWER}.embeddings.position_embedding.weight`, [towerTokens(tower), hiddenSize]);
  if (tower.type === "clip") {
    shapes.add(`${TOWER}.embeddings.class_embedding`, [hiddenSize]);
    shapes.addLayerNorm(`${TOWER}.pre_layrnorm`, hiddenSize);
  } else {
    shapes.add(`${TOWER}.embeddings.patch_embedding.bias`, [hiddenSize]);
  }

  for (let index = 0; index < layersInUse(architecture); index++) {
    const layer = `${TOWER}.encoder.layers.${index}`;
    shapes.addLayerNorm(`${layer}.layer_norm1`, hiddenSize);
    for (const name of ["q_proj", "k_proj", "v_proj", "out_proj"]) {
      shapes.addLinear(`${layer}.self_attn.${name}`, hiddenSize, hiddenSize, true);
    }
    shapes.addLayerNorm(`${layer}.layer_norm2`, hiddenSize);
    shapes.addLinear(`${layer}.mlp.fc1`, intermediateSize, hiddenSize, true);
    shapes.addLinear(`${layer}.mlp.fc2`, hiddenSize, intermediateSize, true);
  }

  if (projector.family === "idefics3") {
    shapes.addLayerNorm(`${TOWER}.post_layernorm`, hiddenSize);
    shapes.addLinear(IDEFICS3_PROJECTION, embeddingSize, hiddenSize * projector.scaleFactor ** 2, false);
  } else {
    const { featureDepths, biased } = projector;
    shapes.addLinear(`${LLAVA_PROJECTOR}.linear_1`, embeddingSize, hiddenSize * featureDepths.length, biased);
    shapes.addLinear(`${LLAVA_PROJECTOR}.linear_2`, embeddingSize, embeddingSize, biased);
  }
  return shapes;
}
