import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { listedTensors } from "./family-checkpoint.js";
import { encodeSafetensors, type TestTensor } from "./safetensors-writer.js";

/** What PEFT saved, as `make_lora_reference.py` describes it. Those that Stator serves have PEFT's `logits`. */
export const PEFT_ADAPTERS = readFileSync(new URL("../fixtures/lora/reference.jsonl", import.meta.url), "utf8")
  .trim()
  .split("\n")
  .slice(1)
  .map((line) => JSON.parse(line));

/** Another `seed` gives other weights of the same shapes. */
export function writeAdapter(
  directory: string,
  name: string,
  { seed = name, config = {}, edit = (_: Map<string, TestTensor>) => {} } = {},
): string {
  const saved = PEFT_ADAPTERS.find((adapter) => adapter.name === name);
  const tensors = listedTensors(saved.tensors, seed);
  edit(tensors);
  mkdirSync(directory, { recursive: true });
  writeFileSync(join(directory, "adapter_config.json"), JSON.stringify({ ...saved.config, ...config }));
  writeFileSync(join(directory, "adapter_model.safetensors"), encodeSafetensors(tensors));
  return directory;
}
