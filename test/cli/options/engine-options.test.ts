import { expect, test } from "vitest";
import { engineAddressOf } from "../../../src/cli/options/engine-options.js";
import { declareFromFlags } from "../../../src/up/declaration.js";
import { parseMeshFile } from "../../../src/up/mesh-file/parse-mesh-file.js";
import { planMesh } from "../../../src/up/plan.js";

const engineUrl = "http://127.0.0.1:1";
const dealt = (declaration, given = {}) =>
  planMesh(declaration, { given, environment: {}, cores: 4 }).children.map(({ values }) => [
    values.role,
    values.engineUrl,
  ]);
const fromFlags = (given) => dealt(declareFromFlags({ workers: 2, prefillWorkers: 0, ...given }, given), given);

test("`up` runs a worker for each URL, and the last are the prefill workers", () => {
  expect(fromFlags({ engine: "vllm", engineUrl: "http://a,http://b,http://c", prefillWorkers: 1 })).toEqual([
    ["decode", "http://a"],
    ["decode", "http://b"],
    ["prefill", "http://c"],
  ]);
  expect(() => fromFlags({ engine: "vllm", engineUrl, workers: 2 })).toThrow("an address for each of 2 workers");
});

test("a mesh file's replicas each get one of their service's URLs", () => {
  const file = (replicas) => `
services:
  gpus: { role: worker, replicas: ${replicas}, engine: vllm, engine-url: [http://a, http://b] }
  laptop: { role: worker, engine: llamacpp, engine-url: http://c }
  own: { role: worker }
`;
  expect(dealt(parseMeshFile(file(2), "mesh.yaml")).map(([, url]) => url)).toEqual([
    "http://a",
    "http://b",
    "http://c",
    undefined,
  ]);
  expect(() => dealt(parseMeshFile(file(3), "mesh.yaml"))).toThrow("mesh.yaml:3: in the service gpus, --engine-url");
});

test.each([
  [{ engine: "vllm" }, "--engine vllm needs --engine-url"],
  [{ engine: "onnx", engineUrl }, "--engine must be vllm, llamacpp, sglang or openai with --engine-url"],
  [{ engine: "vllm", engineUrl: "localhost:8000" }, "must be an http:// or https:// URL"],
  [{ engine: "vllm", engineUrl: "http://a,http://b" }, "must be one address on a worker"],
  [{ engine: "vllm", engineUrl: "http://me:secret@a" }, /^(?!.*secret).*must hold no password/],
  [{ engine: "vllm", engineUrl, engineEvents: "tcp://*:5557" }, "must be tcp://HOST:PORT"],
  [{ engine: "vllm", engineUrl, engineReplay: "tcp://a:1" }, "needs --engine-events"],
  [{ engine: "openai", engineUrl, samplingDefault: "temperature=0" }, "set the defaults on its server"],
  [{ engine: "vllm", engineUrl, dataParallelSize: 2 }, "--data-parallel-size must be 1"],
  [{ engine: "vllm", engineUrl, engineApiKeyFile: "no-such-file" }, "cannot read --engine-api-key-file"],
  [{ engine: "llamacpp", engineUrl, engineEvents: "tcp://a:1" }, "--engine must be vllm"],
  [{ engine: "llamacpp", engineUrl, role: "prefill" }, "--role must be worker"],
])("refuses %o", (values, message) => {
  expect(() => engineAddressOf(values, {})).toThrow(message);
});

test("a key that could not be a header is refused without being shown", () => {
  const address = (key) => engineAddressOf({ engine: "vllm", engineUrl }, { STATOR_ENGINE_API_KEY: key });
  expect(address("secret\n").apiKey).toBe("secret");
  expect(() => address("secret\nmore")).toThrow(/^the engine's API key must be one line of ASCII$/);
});
