import { expect, onTestFinished, test } from "vitest";
import { resolveOptions } from "../../src/cli/options/option-spec.js";
import { WORKER_COMMAND_OPTIONS, workerOptionsOf } from "../../src/roles/worker.js";
import { detectModel, filesOf } from "../../src/worker/engines/detect-model.js";
import { scratchFolder } from "../common/support/scratch-folder.js";
import { serveJson } from "../engine/outside/vllm/support/recorder.js";
import { silent } from "../support/local-mesh.js";

const optionsOf = (flags: object) => workerOptionsOf(resolveOptions(WORKER_COMMAND_OPTIONS, { ...flags }, {}));

/** Where a worker with no --model takes its tokenizer from, if its server lists `data` and has loaded `path`. */
async function filesFor(engine: string, data: object[] | undefined, path?: string, flags = {}) {
  const route = engine === "sglang" ? "/model_info" : "/props";
  const replies = { "/v1/models": data && { data }, [route]: path && { model_path: path } };
  const server = await serveJson((asked, _, response) => {
    response.writeHead(replies[asked] ? 200 : 404).end(JSON.stringify(replies[asked] ?? {}));
  });
  onTestFinished(server.close);
  const options = optionsOf({ engine, engineUrl: server.url, ...flags });
  return filesOf(await detectModel("it", options, { logger: silent }), options);
}

test("a path that is on this host wins over the server's name for it", async () => {
  const folder = scratchFolder();
  expect(await filesFor("vllm", [{ id: "acme/chat", root: folder }])).toBe(folder);
  expect(await filesFor("sglang", [{ id: "acme/chat" }], folder)).toBe(folder);
});

test("otherwise a hub id is taken from the path or the name, and adapters do not count", async () => {
  const listed = [
    { id: "chat", root: "acme/base" },
    { id: "poet", root: "acme/poet", parent: "chat" },
  ];
  expect(await filesFor("vllm", listed)).toBe("acme/base");
  expect(await filesFor("llamacpp", [{ id: "acme/chat" }], "/elsewhere/chat.gguf")).toBe("acme/chat");
});

test("a --model or a --tokenizer that is given is enough", async () => {
  expect(await filesFor("vllm", undefined, undefined, { model: "Qwen/Qwen3-0.6B" })).toBe("Qwen/Qwen3-0.6B");
  expect(await filesFor("vllm", [{ id: "chat" }], undefined, { tokenizer: "acme/base" })).toBe("chat");
});

test.each([
  ["llamacpp", [{ id: "models/chat.gguf" }], '"models/chat.gguf" are not on this host; give its hub id'],
  ["openai", [{ id: "a:1b" }, { id: "b:8b" }], 'serves 2 models, such as "a:1b", "b:8b"'],
  ["openai", [], "lists no model"],
  ["openai", undefined, "has no list of models"],
])("with %s and the models %j, it asks for --model", async (engine, data, why) => {
  await expect(filesFor(engine, data, "models/chat.gguf")).rejects.toThrow(new RegExp(`^--model is required.*${why}`));
});

test("llama-server is not launched on the default model", () => {
  expect(() => optionsOf({ engine: "llamacpp", launch: true })).toThrow("give a --model that is FILE.gguf");
});
