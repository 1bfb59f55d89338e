import { cpSync, existsSync, writeFileSync } from "node:fs";
import { encode } from "@msgpack/msgpack";
import { expect, onTestFinished, test } from "vitest";
import { VLLM_LAUNCHER } from "../../../../src/engine/outside/vllm/launch.js";
import { MediaKind } from "../../../../src/gen/stator/v1/generate_pb.js";
import { GatewayClient } from "../../../../src/index.js";
import { scratchFolder } from "../../../common/support/scratch-folder.js";
import { LocalMesh } from "../../../support/local-mesh.js";
import { writeAdapter } from "../../../support/peft-adapter.js";
import { collect, tokenInput } from "../../../support/requests.js";
import { range } from "../../../support/sim-scheduler.js";
import { serveJson } from "./support/recorder.js";
import { chunk, EventSockets } from "./support/replayer.js";

const PROMPT = range(9, 10);

/**
 * vLLM's adapters as its source reads: `OpenAIServingModels` for the routes, and `generate_block_hash_extra_keys` for
 * the events, in which every block has the adapter's name, and the first has the salt after it.
 */
async function imitateLora({ adapters = new Map(), takesChanges = true } = {}) {
  const sockets = new EventSockets();
  const { events } = await sockets.open();
  const completions = [];
  const server = await serveJson(async (path, body, response) => {
    const refuse = (code, message) => response.writeHead(code).end(JSON.stringify({ error: { message, code } }));
    if (path === "/v1/models") {
      const listed = [...adapters].map(([id, root]) => ({ id, root, parent: "base", max_model_len: null }));
      return response.end(JSON.stringify({ data: [{ id: "base", parent: null, max_model_len: 99 }, ...listed] }));
    }
    if (path === "/v1/load_lora_adapter" && takesChanges) {
      if (adapters.has(body.lora_name)) return refuse(400, "has already been loaded");
      if (!existsSync(body.lora_path)) return refuse(404, "No adapter found");
      adapters.set(body.lora_name, body.lora_path);
      return response.end("Success");
    }
    if (path === "/v1/unload_lora_adapter" && takesChanges)
      return adapters.delete(body.lora_name) ? response.end("Success") : refuse(404, "cannot be found");
    if (path !== "/v1/completions") {
      const metrics = 'vllm:cache_config_info{block_size="4",num_gpu_blocks="100"} 1.0';
      const reply = { "/health": "", "/metrics": metrics, "/version": '{"version": "0.36.0"}' }[path];
      return reply === undefined ? refuse(404, "Not Found") : response.end(reply);
    }
    const { model, cache_salt: salt, prompt } = body;
    if (model !== "base" && !adapters.has(model)) return refuse(404, "does not exist");
    completions.push({ path: adapters.get(model), salt });
    const named = model === "base" ? [] : [model];
    const stored = {
      type: "BlockStored",
      block_hashes: [0, 1].map((block) => Buffer.from(`${model} ${salt} ${block}`)),
      parent_block_hash: null,
      token_ids: prompt.slice(0, 8),
      block_size: 4,
      lora_id: named.length > 0 ? 1 : null,
      lora_name: named[0] ?? null,
      extra_keys: [[...named, ...(salt ? [salt] : [])], named].map((keys) => (keys.length > 0 ? keys : null)),
    };
    await sockets.publish(encode([0, [stored]]));
    if (body.stream) response.end(`${chunk([504], "length")}data: [DONE]\n\n`);
    else response.end('{"kv_transfer_params": {"remote_block_ids": [1]}}');
  });
  onTestFinished(() => [server.close(), sockets.close()]);
  const flags = { engine: "vllm", engineUrl: server.url, engineEvents: events };
  return { adapters, completions, flags, subscribed: sockets.subscribed };
}

async function meshOf() {
  const mesh = new LocalMesh();
  const gateway = await mesh.gateway();
  const client = new GatewayClient(gateway.address);
  onTestFinished(() => Promise.all([client.close(), mesh.close()]));
  const ask = async (model) => (await collect(client.generate({ model, input: tokenInput(PROMPT), maxTokens: 1 })))[0];
  const load = async (name, path) => {
    const post = { method: "POST", headers: { "content-type": "application/json" } };
    return (await fetch(`${gateway.url}/v1/adapters`, { ...post, body: JSON.stringify({ name, path }) })).json();
  };
  return { mesh, url: gateway.url, ask, load, names: () => gateway.catalog.list().map(({ name }) => name) };
}

const adapterOf = (name) => writeAdapter(scratchFolder(), name);

test("a worker loads its adapters into vLLM, follows their blocks apart, and unloads them when it leaves", async () => {
  const [server, { mesh, ask, load }] = [await imitateLora(), await meshOf()];
  const [first, second] = [adapterOf("default"), adapterOf("all-linear")];
  const worker = await mesh.worker({ ...server.flags, lora: `a=${first},twin=${first}`, maxLoras: 2 });
  await server.subscribed;
  const expectCold = async (model, blocks) => {
    expect(await ask(model)).toMatchObject({ cachedTokens: 0, route: { overlapTokens: 0 } });
    await expect.poll(() => worker.stats().cachedBlocks).toBe(blocks);
    expect((await ask(model)).cachedTokens).toBe(8);
  };
  await expectCold("a", 2);
  await expectCold("base", 4);
  await load("a", second);
  await expectCold("a", 6);
  expect((await ask("twin")).cachedTokens).toBe(8);
  expect(server.completions.map(({ path }) => path)).toEqual([
    first,
    first,
    undefined,
    undefined,
    second,
    second,
    first,
  ]);

  expect((await load("a", adapterOf("patterns"))).error.message).toContain("rank_pattern must be empty with vLLM");
  await worker.drain(0);
  await worker.stopped;
  expect(server.adapters.size).toBe(0);
});

test("adapters that vLLM lists are served as they come, change and go, and are never unloaded", async () => {
  const server = await imitateLora({ adapters: new Map([["legal", "/v1"]]), takesChanges: false });
  const { mesh, ask, load, names } = await meshOf();
  await mesh.worker({ ...server.flags, maxLoras: 4 });
  const before = (await ask("legal")).route.fingerprint;
  server.adapters.set("legal", "/v2").set("sql", "/sql").set("no name", "/other");
  await expect.poll(names).toEqual(["base", "legal", "sql"]);
  await expect.poll(async () => (await ask("legal")).route.fingerprint).not.toBe(before);
  // vLLM's own cache goes by the name, which has not changed.
  expect(server.completions.at(-1).salt).not.toBe(server.completions[0].salt);
  server.adapters.delete("sql");
  await expect.poll(names).toEqual(["base", "legal"]);
  expect((await load("a", adapterOf("default"))).error.message).toContain("VLLM_ALLOW_RUNTIME_LORA_UPDATING");
});

test("a remote prefill computes with the request's adapter, and only where that is loaded", async () => {
  const [decode, prefill, { mesh, ask }] = [await imitateLora(), await imitateLora(), await meshOf()];
  const [shared, own] = [adapterOf("default"), adapterOf("rslora")];
  await mesh.worker({ ...decode.flags, role: "decode", lora: `a=${shared},b=${own}` });
  await mesh.worker({ ...prefill.flags, role: "prefill", lora: `a=${shared},b=${adapterOf("all-linear")}` });
  for (const model of ["a", "b", "base"]) await ask(model);
  expect(decode.completions.map(({ path }) => path)).toEqual([shared, own, undefined]);
  expect(prefill.completions).toEqual([decode.completions[0], decode.completions[2]]);
});

test("an adapter's chat with a picture is refused, though its base would take it", async () => {
  const [server, { mesh, url }, model] = [await imitateLora(), await meshOf(), scratchFolder()];
  cpSync("test/fixtures/text/byte-level", model, { recursive: true });
  writeFileSync(`${model}/config.json`, '{"vision_config": {}}');
  const worker = await mesh.worker({ ...server.flags, model, lora: `a=${adapterOf("default")}` });
  const picture = { kind: MediaKind.IMAGE, source: { case: "url", value: "data:image/png;base64,iVBORw0KGgo=" } };
  const messages = [{ role: "user", parts: [{ part: { case: "media", value: picture } }] }];
  for (const [address, message] of [
    [url, 'must hold only what "a" takes, which is text'],
    [worker.address, "model must be base for a chat with pictures"],
  ]) {
    const client = new GatewayClient(address.replace("http://", ""));
    onTestFinished(() => client.close());
    const outputs = client.generate({ model: "a", input: { case: "chat", value: { messages } } });
    await expect(collect(outputs)).rejects.toThrow(message);
  }
});

test("a launched vLLM takes adapters only if the worker does", async () => {
  const planOf = (maxLoras) => VLLM_LAUNCHER.plan({ model: "m", folder: "/f", task: "generate", maxLoras });
  expect(await planOf(3)).toMatchObject({
    flags: { "--enable-lora": true, "--max-loras": 3 },
    variables: { VLLM_ALLOW_RUNTIME_LORA_UPDATING: "True" },
  });
  expect(JSON.stringify(await planOf(0))).not.toMatch(/lora/i);
});
