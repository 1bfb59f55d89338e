import fc from "fast-check";
import { describe, expect, onTestFinished, test } from "vitest";
import { convertCheckpoint } from "../../../src/engine/onnx/convert/convert.js";
import { OnnxRunner } from "../../../src/engine/onnx/cpu/onnx-runner.js";
import { prepack } from "../../../src/engine/onnx/cpu/prepacked.js";
import { relativeError } from "../../../src/engine/onnx/gpu/self-test.js";
import { FAMILIES } from "../../../src/model/families/table.js";
import { scratchFolder } from "../../common/support/scratch-folder.js";
import { RecordedRuns } from "../../engine/onnx/support/recorded-logits.js";
import { failOnWarning, useScratchCache } from "../../engine/onnx/support/tiny-model.js";
import {
  FAMILY_MODELS,
  FAMILY_REFERENCE,
  familyCase,
  familyTensor,
  largestDifference,
  referenceLogits,
  writeFamilyCheckpoint,
} from "../../support/family-checkpoint.js";

const { tokens, positions } = FAMILY_REFERENCE;

async function convert(name, precision = "f32", { contextLength, ...options } = {}) {
  useScratchCache();
  return convertCheckpoint(await writeFamilyCheckpoint(scratchFolder(), name, options), { precision, contextLength });
}

function open(model, options = {}) {
  const cache = { blockSize: 4, blockCount: 30 };
  const runner = new OnnxRunner({
    model,
    cache,
    threads: 2,
    spin: false,
    maxSequences: 8,
    sampledVocabSize: 304,
    ...options,
  });
  onTestFinished(() => runner.close());
  return runner;
}

/** The logits at the reference's positions, each from a prompt that ends there. */
async function logitsOf(model, options = {}, length = tokens.length) {
  const ends = positions.filter((position) => position < length);
  const jobs = ends.map((position) => ({ text: tokens.slice(0, position + 1), promptLength: position + 1 }));
  return (await new RecordedRuns(open(model, options)).run(jobs)).map((logits, index) => logits.get(ends[index]));
}

const largestError = (rows, expected) => Math.max(...expected.map((row, index) => largestDifference(rows[index], row)));

test("every family has a tiny model", () => {
  const types = FAMILY_MODELS.map(familyCase).map(({ config }) => config.text_config?.model_type ?? config.model_type);
  expect(types).toEqual(expect.arrayContaining(Object.keys(FAMILIES)));
});

describe.each(FAMILY_MODELS)("%s", (name) => {
  const expected = referenceLogits(name);

  test("matches transformers with any chunking, batching, prefix reuse, preemption and pull", async () => {
    const model = await convert(name);
    const [here, there] = [open(model), open(model, { threads: 1 })];
    const job = fc.record({ shared: fc.constantFrom(48, 48, 5, 22), promptLength: fc.integer({ min: 1, max: 48 }) });
    const seen = { cached: 0, pulled: 0, preemptions: 0 };
    const property = fc.asyncProperty(
      fc.array(job, { minLength: 3, maxLength: 5 }),
      fc.integer({ min: 1, max: 48 }),
      async (shapes, chunk) => {
        const jobs = shapes.map(({ shared, promptLength }) => ({
          text: tokens.map((token, at) => (at < shared ? token : token + shared)),
          promptLength,
          shared,
        }));
        const check = (logits, shared) => {
          for (const [index, at] of positions.entries()) {
            if (at < shared && logits.has(at))
              expect(largestDifference(logits.get(at), expected[index])).toBeLessThan(1e-4);
          }
        };
        const first = new RecordedRuns(here, { prefillChunkTokens: chunk });
        for (const [index, logits] of (await first.run(jobs)).entries()) check(logits, jobs[index].shared);
        const second = new RecordedRuns(there);
        await second.pull(first, tokens);
        check((await second.run([{ text: tokens, promptLength: 47 }]))[0], tokens.length);
        seen.cached += first.cachedTokens;
        seen.preemptions += first.scheduler.preemptions;
        seen.pulled += second.cachedTokens;
      },
    );
    const crowded = [[48, 5, 22, 48].map((shared, index) => ({ shared, promptLength: 1 + 10 * index })), 7];
    await fc.assert(property, { numRuns: 6, examples: [crowded] });
    expect(Math.min(...Object.values(seen))).toBeGreaterThan(0);
  });

  // A wrongly packed matrix gives an error over 1. A router that rounding tips over spoils a row, so this takes the middle one.
  test.each([
    ["q8", 0.2],
    ["q4", 0.7],
  ])("stays near it in %s, from the file that workers share", async (precision, tolerance) => {
    const model = await convert(name, precision);
    const rows = await logitsOf(model, { savedGraph: await prepack(model, failOnWarning) });
    const errors = rows.map((row, index) => relativeError(row, expected[index])).sort((a, b) => a - b);
    expect(errors[errors.length / 2]).toBeLessThan(tolerance);
  });
});

test.each(FAMILY_MODELS.filter((name) => !/moe|mixtral|gpt-oss/.test(name)))(
  "%s goes on with a moved answer bit for bit in q8",
  async (name) => {
    const model = await convert(name, "q8");
    const [undisturbed] = await new RecordedRuns(open(model)).run([
      { text: tokens, promptLength: 22, answerStart: 22 },
    ]);
    const jobs = [
      { text: tokens, promptLength: 40, answerStart: 22 },
      { text: tokens.toReversed(), promptLength: 9 },
    ];
    const [moved] = await new RecordedRuns(open(model, { threads: 1 }), { prefillChunkTokens: 5 }).run(jobs);
    expect(moved.get(47)).toEqual(undisturbed.get(47));
  },
);

test("LongRoPE has its short factors, and another fingerprint, where the context is cut to the original one", async () => {
  const [name, contextLength] = ["phi4-longrope", 24];
  const short = await convert(name, "f32", { contextLength });
  expect(largestError(await logitsOf(short, {}, contextLength), referenceLogits(name, "shortLogits"))).toBeLessThan(
    1e-4,
  );
  expect(short.fingerprint).not.toBe((await convert(name)).fingerprint);
});

test.each([
  ["qwen3.5", "mtp.fc.weight"],
  ["gemma4-shared-kv", "model.language_model.layers.4.self_attn.k_proj.weight"],
])("%s may hold %s, which is not read", async (name, tensor) => {
  const edit = (tensors) => tensors.set(tensor, familyTensor(tensor, [4, 4]));
  expect((await convert(name, "f32", { edit })).fingerprint).toBe((await convert(name)).fingerprint);
});

test("the scales of MXFP4 are part of the fingerprint", async () => {
  const edit = (tensors) => tensors.get("model.layers.1.mlp.experts.down_proj_scales").values.fill(120, -1);
  expect((await convert("gpt-oss-mxfp4", "f32", { edit })).fingerprint).not.toBe(
    (await convert("gpt-oss-mxfp4")).fingerprint,
  );
});

test.each([
  ["mixtral", "model.layers.1.block_sparse_moe.experts.3.w3.weight"],
  ["granite-moe", "model.layers.0.block_sparse_moe.output_linear.weight"],
  ["gpt-oss-mxfp4", "model.layers.0.mlp.experts.down_proj_scales"],
])("%s without %s is refused by that name", async (name, tensor) => {
  await expect(convert(name, "f32", { edit: (tensors) => tensors.delete(tensor) })).rejects.toThrow(
    `tensor ${tensor} is missing`,
  );
});

test.each([
  ["gemma4-keys-as-values", { enable_moe_block: true }, "enable_moe_block true is not supported"],
  [
    "gemma4-keys-as-values",
    { use_bidirectional_attention: "all" },
    'use_bidirectional_attention "all" is not supported',
  ],
  ["gemma4-keys-as-values", { num_kv_shared_layers: 1 }, "must leave a layer of each kind its own keys, got 1"],
  ["gemma4-unified", { per_layer_config: { 1: { sliding_window: 4 } } }, "per_layer_config.1.sliding_window 4 is not"],
  ["gemma3", { use_bidirectional_attention: true }, "use_bidirectional_attention true is not supported"],
  ["gemma3", { hidden_activation: "relu" }, 'hidden_activation "relu" is not supported'],
  ["gpt-oss", { quantization_config: { quant_method: "awq" } }, 'quantization_config.quant_method "awq" is not'],
  ["mistral", { layer_types: ["full_attention"] }, "layer_types must be a list of 2 items"],
  ["mistral", { layer_types: ["full_attention", "chunked_attention"] }, 'layer_types[1] "chunked_attention" is not'],
  ["mixtral", { num_experts_per_tok: 5 }, "num_experts_per_tok must be an integer from 1 to 4, got 5"],
  ["phi4-longrope", { partial_rotary_factor: 0.75 }, "must leave a multiple of 16 of a head's 32 dimensions"],
  ["phi4-longrope", { partial_rotary_factor: 1 }, "rope_scaling.short_factor must be a list of 16 items"],
  ["qwen3.5", { linear_num_key_heads: 3 }, "text_config.linear_num_key_heads must divide the 4 value heads, got 3"],
])("%s with %j is refused", async (name, config, message) => {
  await expect(convert(name, "f32", { config })).rejects.toThrow(message);
});
