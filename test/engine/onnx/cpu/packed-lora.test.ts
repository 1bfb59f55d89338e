import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { convertCheckpoint } from "../../../../src/engine/onnx/convert/convert.js";
import { OnnxRunner } from "../../../../src/engine/onnx/cpu/onnx-runner.js";
import { packAdapter } from "../../../../src/engine/onnx/cpu/pack-adapter.js";
import { prepack } from "../../../../src/engine/onnx/cpu/prepacked.js";
import { disableFlashAttention } from "../../../../src/engine/onnx/runtime.js";
import { readDecoderSpec } from "../../../../src/model/architecture.js";
import { listModules } from "../../../../src/model/lora/read-adapter.js";
import { scratchFolder } from "../../../common/support/scratch-folder.js";
import {
  decodeLogits,
  FAMILY_REFERENCE,
  familyTensor,
  largestDifference,
  referenceLogits,
  writeFamilyCheckpoint,
} from "../../../support/family-checkpoint.js";
import { PEFT_ADAPTERS, writeAdapter } from "../../../support/peft-adapter.js";
import { RecordedRuns } from "../support/recorded-logits.js";
import { failOnWarning, useScratchCache } from "../support/tiny-model.js";

const { tokens, positions } = FAMILY_REFERENCE;
const LLAMA = "llama-linear";
const SERVED = PEFT_ADAPTERS.filter(({ logits }) => logits);

async function convert(base, precision = "f32") {
  useScratchCache();
  const model = await convertCheckpoint(await writeFamilyCheckpoint(scratchFolder(), base), { precision });
  return { ...model, takesAdapters: true };
}

function open(model, options = {}) {
  const sizes = { cache: { blockSize: 4, blockCount: 30 }, maxSequences: 8, sampledVocabSize: 304 };
  const runner = new OnnxRunner({ model, threads: 2, spin: false, ...sizes, ...options });
  onTestFinished(() => runner.close());
  return runner;
}

const pack = async (spec, name, options = {}, maxBytes = Infinity) =>
  packAdapter(spec, await listModules(writeAdapter(scratchFolder(), name, options)), maxBytes);
const specOf = async (base) => readDecoderSpec((await writeFamilyCheckpoint(scratchFolder(), base)).directory);

test.each([...new Set(SERVED.map(({ base }) => base))])(
  "adapters of %s match peft, in any batch with each other and the base",
  async (base) => {
    const model = await convert(base);
    const variants = [{ adapter: undefined, expected: referenceLogits(base) }];
    for (const { name, logits } of SERVED.filter((saved) => saved.base === base)) {
      variants.push({ adapter: await pack(model.spec, name), expected: decodeLogits(logits) });
      expect(largestDifference(decodeLogits(logits)[5], variants[0].expected[5])).toBeGreaterThan(0.01);
    }
    const runner = open(model);
    const job = fc.tuple(fc.nat(variants.length - 1), fc.integer({ min: 1, max: 48 }));
    const property = fc.asyncProperty(
      fc.array(job, { minLength: 2, maxLength: 6 }),
      fc.integer({ min: 1, max: 100 }),
      async (jobs, prefillChunkTokens) => {
        const found = await new RecordedRuns(runner, { prefillChunkTokens }).run(
          jobs.map(([variant, promptLength]) => ({ text: tokens, promptLength, adapter: variants[variant].adapter })),
        );
        for (const [index, logits] of found.entries()) {
          const { expected } = variants[jobs[index][0]];
          for (const at of positions.filter((position) => position >= jobs[index][1] - 1))
            expect(largestDifference(logits.get(at), expected[positions.indexOf(at)])).toBeLessThan(1e-4);
        }
      },
    );
    const all = variants.map((_, variant) => [variant, 1 + 7 * variant]);
    await fc.assert(property, { numRuns: base === LLAMA ? 10 : 2, examples: [[all, 9]] });
  },
);

test("in q8 a batch changes no bit of an adapter's logits, and the base's are those of the plain graph", async () => {
  disableFlashAttention();
  const model = await convert(LLAMA, "q8");
  const adapters = [undefined, await pack(model.spec, "all-linear"), await pack(model.spec, "patterns")];
  const jobs = adapters.map((adapter) => ({ text: tokens, promptLength: 30, answerStart: 30, adapter }));
  const alone = [];
  for (const job of jobs) {
    const runner = open({ ...model, takesAdapters: job.adapter !== undefined }, { threads: 1 });
    alone.push(...(await new RecordedRuns(runner).run([job])));
  }
  const shared = open(model, { savedGraph: await prepack(model, failOnWarning) });
  const together = await new RecordedRuns(shared, { prefillChunkTokens: 11 }).run([...jobs, ...jobs]);
  const bits = (runs) => runs.map((logits) => Buffer.from(logits.get(47).buffer).toString("base64"));
  expect(bits(together)).toEqual(bits([...alone, ...alone]));
  expect(new Set(bits(alone)).size).toBe(3);
});

test("a digest follows what the adapter computes, and nothing else", async () => {
  const spec = await specOf(LLAMA);
  const digestOf = async (options) => (await pack(spec, "all-linear", options)).digest;
  const asFloats = (tensors) => [...tensors.values()].map((tensor) => Object.assign(tensor, { dtype: "F32" }));
  expect(await digestOf({ config: { lora_dropout: 0.1, peft_version: "9" }, edit: asFloats })).toBe(await digestOf({}));
  const configs = [
    { lora_alpha: 7 },
    { use_rslora: true },
    { target_modules: ["q_proj"], layers_to_transform: 0 },
    { target_modules: ["q_proj"] },
  ];
  const others = [{}, { edit: (tensors) => [...tensors.values()][5].values.fill(0.5, -1) }];
  const digests = await Promise.all([...others, ...configs.map((config) => ({ config }))].map(digestOf));
  expect(new Set(digests).size).toBe(digests.length);
});

const Q = "base_model.model.model.layers.0.self_attn.q_proj";
const withPair = (module) => (tensors) => {
  for (const [half, shape] of Object.entries({ A: [8, 64], B: [304, 8] }))
    tensors.set(`base_model.model.${module}.lora_${half}.weight`, familyTensor(half, shape));
};

test.each([
  ["dora", {}, "use_dora is not supported"],
  ["saved-module", {}, 'modules_to_save is not supported, got ["lm_head"]'],
  ["bias", {}, 'bias is not supported, got "all"'],
  ["lora-bias", {}, "lora_bias is not supported"],
  ["pissa", {}, 'init_lora_weights is not supported, got "pissa"'],
  ["tokens", {}, "trainable_token_indices is not supported"],
  ["embedding", {}, /the tensor ".*embed_tokens.*" is not supported/],
  ["head", {}, /the tensor ".*lm_head.*" is not supported/],
  ["dora", { config: { use_dora: false } }, /lora_magnitude_vector.* is not supported/],
  ["default", { config: { use_next_years_variant: true } }, "use_next_years_variant is not supported"],
  ["default", { config: { peft_type: "IA3" } }, 'peft_type must be "LORA", got "IA3"'],
  ["default", { config: { task_type: "SEQ_CLS" } }, "task_type is not supported"],
  ["default", { config: { r: 4 } }, "must be a matrix of the config's rank, 4, got [8,64]"],
  ["default", { config: { lora_alpha: "8" } }, "lora_alpha must be"],
  ["default", { config: { target_modules: ["fc1"] } }, "target_modules must match a module"],
  ["default", { config: { target_modules: "(" } }, "patterns cannot be matched"],
  ["default", { config: { target_modules: ".*" }, edit: withPair("lm_head") }, 'the module "lm_head" is not supported'],
  ["default", { edit: (tensors) => tensors.delete(`${Q}.lora_B.weight`) }, /lora_B.weight must be .* got nothing/],
  ["default", { edit: (tensors) => tensors.get(`${Q}.lora_A.weight`).values.fill(Number.NaN) }, "finite numbers"],
  ["qwen3-yarn", {}, /k_proj must have the base model's shape, \[32,64\].* got \[64,64\]/],
])("refuses %s with %j", async (name, options, message) => {
  await expect(pack(await specOf(LLAMA), name, options)).rejects.toThrow(message);
});

test("refuses an adapter that would take too much memory", async () => {
  await expect(pack(await specOf(LLAMA), "default", {}, 1000)).rejects.toThrow("must take at most 1000 bytes");
});
