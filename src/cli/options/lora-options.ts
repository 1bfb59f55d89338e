import { z } from "zod";
import { invalid } from "../../common/stator-error.js";
import { faultInAdapters, MAX_ADAPTERS, parseAdapters } from "../../model/lora/adapter-list.js";
import { wantsAdapters } from "../../worker/adapters/worker-adapters.js";
import { ENGINE_NAMES, ENGINES, type EngineName } from "../../worker/engines/table.js";
import { checkedText, count, inGroup, option, sizeOption, type Values } from "./option-spec.js";

export const LORA_OPTIONS = inGroup("lora", {
  lora: option(
    checkedText(faultInAdapters).optional(),
    "name=id|folder",
    "PEFT adapters of the model, each served under its name",
    {
      list: true,
      pairs: true,
    },
  ),
  maxLoras: option(
    count(1, MAX_ADAPTERS).optional(),
    "count",
    "let operators add and remove adapters while the worker runs, up to this many at once",
  ),
  maxLoraSize: sizeOption(z.int().min(1).optional(), "the most that one adapter may take (default: 1Gi)"),
});

export type LoraValues = Partial<Values<typeof LORA_OPTIONS>> & { engine?: EngineName; device?: string };

export function checkLoraOptions(values: LoraValues): void {
  if (!wantsAdapters(values)) return;
  const { lora, maxLoras = MAX_ADAPTERS, engine = "onnx", device = "cpu" } = values;
  const flag = lora ? "--lora" : "--max-loras";
  const able = ENGINE_NAMES.filter((name) => ENGINES[name].takesAdapters);
  if (!able.includes(engine)) throw invalid("--engine", `must be ${able.join(" or ")} with ${flag}`, engine);
  if (engine === "onnx" && device !== "cpu") throw invalid("--device", `must be cpu with ${flag}`, device);
  const { length } = parseAdapters(lora);
  if (length > maxLoras) throw invalid("--max-loras", `must be at least the ${length} of --lora`, maxLoras);
}
