import { createHash } from "node:crypto";
import { join } from "node:path";
import { Code, invalid, quote, StatorError } from "../../common/stator-error.js";
import { readJsonObject } from "../config-fields.js";
import { listTensors, readSlices, type StoredTensor } from "../safetensors.js";
import { ADAPTER_CONFIG, ADAPTER_WEIGHTS } from "./adapter-files.js";
import { type ModuleSettings, type PeftConfig, parsePeftConfig, settingsOf } from "./peft-config.js";

const MATRIX_NAME = /^base_model\.model\.(?<module>.+)\.lora_[AB]\.weight$/;
const SLICE_VALUES = 2 ** 20;

/** Adds `scale * B(A(x))` to the result of one of the base's `Linear` modules. */
export interface LoraModule extends ModuleSettings {
  /** As the base's checkpoint has it, without `.weight`. */
  name: string;
  /** As [rank, inputs] and [outputs, rank]. */
  a: StoredTensor;
  b: StoredTensor;
}

export async function readPeftConfig(directory: string): Promise<PeftConfig> {
  return parsePeftConfig(await readJsonObject(join(directory, ADAPTER_CONFIG)));
}

/** The modules of a PEFT adapter, in the order of their names. It reads no weights. */
export async function listModules(directory: string): Promise<LoraModule[]> {
  const config = await readPeftConfig(directory);
  const tensors = await listTensors([join(directory, ADAPTER_WEIGHTS)]);
  const names = [...new Set([...tensors.keys()].map(moduleOf))].sort();
  const modules = settingsOf(config, names).flatMap((settings, index) => {
    if (!settings) return [];
    const name = names[index]!;
    const matrix = (half: string, axis: number): StoredTensor => {
      const key = `base_model.model.${name}.lora_${half}.weight`;
      const tensor = tensors.get(key);
      if (tensor?.shape.length === 2 && tensor.shape[axis] === settings.rank) return tensor;
      throw invalid(key, `must be a matrix of the config's rank, ${settings.rank}`, tensor?.shape);
    };
    return [{ name, ...settings, a: matrix("A", 0), b: matrix("B", 1) }];
  });
  if (modules.length === 0)
    throw invalid("target_modules", "must match a module that has weights", config.target_modules);
  return modules;
}

/**
 * Reads every weight once, and gives the adapter's digest. That stands for what the adapter computes, so it is the same
 * in any folder and under any name. `take` gets runs of whole rows.
 */
export async function readWeights(
  modules: readonly LoraModule[],
  take?: (module: LoraModule, half: "a" | "b", firstRow: number, values: Float32Array) => void,
): Promise<string> {
  const digest = createHash("sha256");
  for (const module of modules) {
    digest.update(JSON.stringify([module.name, module.scale, module.a.shape, module.b.shape]));
    for (const half of ["a", "b"] as const) {
      const columns = module[half].shape[1]!;
      let row = 0;
      for await (const { values } of readSlices(module[half], Math.ceil(SLICE_VALUES / columns) * columns)) {
        const broken = values.find((value) => !Number.isFinite(value));
        if (broken !== undefined) throw invalid(module[half].name, "must hold finite numbers", broken);
        digest.update(values);
        take?.(module, half, row, values);
        row += values.length / columns;
      }
    }
  }
  return digest.digest("hex").slice(0, 32);
}

function moduleOf(tensor: string): string {
  const module = MATRIX_NAME.exec(tensor)?.groups?.module;
  if (module !== undefined) return module;
  const message = `the tensor ${quote(tensor)} is not supported: only lora_A and lora_B of linear layers are`;
  throw new StatorError(Code.Unimplemented, message);
}
