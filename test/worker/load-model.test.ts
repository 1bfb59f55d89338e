import { copyFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { resolveOptions } from "../../src/cli/options/option-spec.js";
import { openCheckpoint } from "../../src/model/checkpoint.js";
import { WORKER_COMMAND_OPTIONS, workerOptionsOf } from "../../src/roles/worker.js";
import { ENGINES } from "../../src/worker/engines/table.js";
import { scratchFolder } from "../common/support/scratch-folder.js";
import { silent } from "../support/local-mesh.js";
import { MODEL } from "../support/stator-process.js";

/** The card of a folder with the real model's config and tokenizer. */
async function cardOf(generation: object, flags = {}, logger = silent) {
  const { directory } = await openCheckpoint(MODEL, { weights: false });
  const model = scratchFolder();
  for (const name of ["config.json", "tokenizer.json", "tokenizer_config.json"])
    copyFileSync(join(directory, name), join(model, name));
  writeFileSync(join(model, "generation_config.json"), JSON.stringify(generation));
  const options = workerOptionsOf(resolveOptions(WORKER_COMMAND_OPTIONS, { model, engine: "sim", ...flags }, {}));
  const { card, engine } = await ENGINES.sim.load(options, {
    listener: { onStep() {}, onFailure: expect.fail },
    logger,
  });
  onTestFinished(() => engine.close());
  return card;
}

test("the card has every end token and the sampling defaults of generation_config.json, and a default that is not applied is named", async () => {
  const warnings = [];
  const generation = { eos_token_id: [7, 9], temperature: 0.6, top_k: 20, repetition_penalty: 1.1 };
  const card = await cardOf(generation, {}, { warn: (_, message) => warnings.push(message) });
  expect(card).toMatchObject({
    stopTokenIds: [7, 9, 2],
    samplingDefaults: { temperature: 0.6, topK: 20 },
    contextLength: 8192,
  });
  expect(warnings).toEqual(["the model's default repetition_penalty is not applied"]);
});

test("--sampling-default replaces the defaults that it names, and keeps the checkpoint's others", async () => {
  const card = await cardOf({ temperature: 0.6, top_k: 20 }, { samplingDefault: "temperature=0, top-p = 0.9" });
  expect(card.samplingDefaults).toMatchObject({ temperature: 0, topK: 20, topP: 0.9 });
});

test.each([
  ["temperature=3", 'must have a temperature from 0 to 2, got "temperature=3"'],
  ["temperature", "must be NAME=NUMBER"],
  ["temperature=", "must be NAME=NUMBER"],
  ["top_k=1.5", "must have a whole top_k"],
  ["seed=1", "must name only temperature, top_k, top_p, min_p, repetition_penalty"],
  ["top_p=1,top_p=0.5", 'must give "top_p" only once'],
])("--sampling-default %s is refused", async (samplingDefault, message) => {
  await expect(cardOf({}, { samplingDefault })).rejects.toThrow(`--sampling-default ${message}`);
});

test("the context is no longer than the cache, whether that is given in tokens or in memory", async () => {
  expect((await cardOf({}, { kvCacheTokens: 1000 })).contextLength).toBe(992);
  expect((await cardOf({}, { kvCacheMemory: 2 ** 27 })).contextLength).toBe(512);
  await expect(cardOf({}, { kvCacheMemory: 1000 })).rejects.toThrow("--kv-cache-memory must be at least two blocks");
});
