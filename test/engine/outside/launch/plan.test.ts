import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { launchOptionsOf } from "../../../../src/cli/options/engine-options.js";
import { VLLM_LAUNCHER } from "../../../../src/engine/outside/vllm/launch.js";
import { parseGgufReference } from "../../../../src/model/gguf-reference.js";
import { declareFromFlags } from "../../../../src/up/declaration.js";
import { planMesh } from "../../../../src/up/plan.js";
import { scratchFolder } from "../../../common/support/scratch-folder.js";

function workersOf(given, environment = {}) {
  const declaration = declareFromFlags({ workers: 2, prefillWorkers: 0, ...given }, given);
  return planMesh(declaration, { given, environment, cores: 8 }).children;
}

test.each([
  ["/models/Qwen3-Q4_K_M.GGUF", { name: "Qwen3-Q4_K_M", path: "/models/Qwen3-Q4_K_M.GGUF" }],
  ["/m/big-00001-of-00003.gguf", { name: "big", path: "/m/big-00001-of-00003.gguf" }],
  ["unsloth/Qwen3-0.6B-GGUF:Q8_0", { name: "unsloth/Qwen3-0.6B-GGUF:Q8_0", path: undefined }],
  ["unsloth/Qwen3-0.6B-GGUF", { name: "unsloth/Qwen3-0.6B-GGUF", path: undefined }],
  ["Qwen/Qwen3-0.6B", undefined],
  ["qwen3:0.6b", undefined],
])("the model %s is %j", (model, reference) => {
  expect(parseGgufReference(model)).toEqual(reference);
});

test("a folder is no GGUF file, whatever its name", () => {
  const folder = join(scratchFolder(), "model.gguf");
  mkdirSync(folder);
  expect(parseGgufReference(folder)).toBeUndefined();
});

test("a GGUF model launches one llama-server, unless it has a URL or another engine", () => {
  const [model, engineUrl] = ["owner/model:Q4_0", "http://127.0.0.1:1"];
  const valuesOf = (given) => workersOf({ model, ...given }).map(({ values }) => [values.engine, values.launch]);
  expect(valuesOf({})).toEqual([["llamacpp", true]]);
  expect(valuesOf({ engineUrl })).toEqual([["llamacpp", false]]);
  expect(valuesOf({ engineUrl, engine: "openai" })).toEqual([["openai", false]]);
  expect(workersOf({ model, workers: 2 }).map(({ values }) => values.threads)).toEqual([4, 4]);
});

test.each([
  ["0,1,2,3", ["0,1", "2,3"], 1],
  ["4,7", ["4", "7"], 1],
  ["3", ["3", "3"], 2],
])("two launched servers divide the GPUs %s", (visible, own, workersOnGpu) => {
  const workers = workersOf({ engine: "vllm", launch: true, workers: 2 }, { CUDA_VISIBLE_DEVICES: visible });
  expect(workers.map(({ variables }) => variables.CUDA_VISIBLE_DEVICES)).toEqual(own);
  expect(workers[0].values.workersOnGpu).toBe(workersOnGpu);
});

test("arguments are split as a shell would, and nothing in them is expanded", () => {
  const { args } = launchOptionsOf({ launch: true, engineArgs: `--a '{"b": 1}' $HOME;x *` }, {});
  expect(args).toEqual(["--a", '{"b": 1}', "$HOME;x", "*"]);
});

test.each([
  [{ launch: true }, "--engine must be vllm, llamacpp or sglang with --launch"],
  [{ engine: "vllm", launch: true, engineUrl: "http://127.0.0.1:1" }, "either --launch or --engine-url"],
  [{ engine: "vllm", launch: true, engineArgs: "--a 'b" }, "--engine-args must be quoted as in a shell"],
  [{ engine: "vllm", launch: true, engineArgs: "--port=1" }, "must leave the server's address to the worker"],
  [{ engineArgs: "--a" }, "need --launch"],
  [{ overflow: true }, "--engine must be openai with --overflow"],
])("%j is refused", (given, message) => {
  expect(() => workersOf(given)).toThrow(message);
});

test.each([
  ["prefill", "kv_producer"],
  ["decode", "kv_consumer"],
  ["worker", undefined],
])("the vLLM of a %s role has the connector role %s", async (role, expected) => {
  const { flags } = await VLLM_LAUNCHER.plan({ model: "m", ...launchOptionsOf({ launch: true, role }) });
  expect(JSON.parse(flags["--kv-transfer-config"] ?? "{}").kv_role).toBe(expected);
});
