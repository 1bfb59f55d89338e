import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, afterEach, beforeEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { convertCheckpoint } from "../../src/engine/onnx/convert/convert.js";
import { startOnnxEngine } from "../../src/engine/onnx/onnx-engine.js";
import { EngineHttp } from "../../src/engine/outside/engine-http.js";
import { LLAMACPP } from "../../src/engine/outside/llamacpp/llamacpp-engine.js";
import { VLLM } from "../../src/engine/outside/vllm/vllm-engine.js";
import { startSimEngine } from "../../src/engine/sim/sim-engine.js";
import { blockHashes } from "../../src/kv/block-hash.js";
import traffic from "../fixtures/vllm/traffic.json" with { type: "json" };
import { startLlamaServer } from "../support/llama-server.js";
import { silent } from "../support/local-mesh.js";
import { lacks } from "../support/programs.js";
import { collect } from "../support/requests.js";
import { engineRequest, GREEDY, range } from "../support/sim-scheduler.js";
import { writeTinyCheckpoint } from "../support/tiny-checkpoint.js";
import { chunk, replay } from "./outside/vllm/support/replayer.js";

const folder = mkdtempSync(join(tmpdir(), "stator-test-"));
vi.stubEnv("STATOR_CACHE", join(folder, "cache"));
afterAll(() => rmSync(folder, { recursive: true }));

const cache = { blockSize: 4, blockCount: 1024 };
const limits = { contextLength: 4096, maxSequences: 4, prefillChunkTokens: 8 };
const never = () => new AbortController().signal;

async function startOnnx(listener, edit?) {
  const config = { max_position_embeddings: limits.contextLength };
  const checkpoint = await writeTinyCheckpoint(join(folder, edit ? "edited" : "model"), { config, edit });
  const model = await convertCheckpoint(checkpoint, { precision: "f32" });
  const options = { model, cache, threads: 1, spin: false, maxSequences: 4, sampledVocabSize: 50, warn: expect.fail };
  return startOnnxEngine(options, limits, listener);
}

let llamaServer;
afterAll(() => llamaServer?.stop());

async function startLlamacpp(listener) {
  // The real model's GGUF is kept in the real cache.
  vi.unstubAllEnvs();
  llamaServer ??= await startLlamaServer();
  vi.stubEnv("STATOR_CACHE", join(folder, "cache"));
  const vocabulary = { vocabSize: 0, tokenBytes: () => new Uint8Array() };
  const http = new EngineHttp("llama-server", llamaServer.url, undefined);
  return LLAMACPP.connect({ http, listener, vocabulary, logger: silent });
}

/** On a server whose answers never end, unless the worker hangs up. */
async function startVllm(listener) {
  const server = await replay(traffic[0]);
  let open = 0;
  server.overrides["/v1/completions"] = (response) => {
    open++;
    response.on("close", () => open--).write(chunk([5]));
  };
  onTestFinished(() => vi.waitUntil(() => open === 0, 10_000).finally(server.close));
  const vocabulary = { vocabSize: 49_152, tokenBytes: () => new Uint8Array() };
  const http = new EngineHttp("vLLM", server.url, undefined);
  return VLLM.connect({ http, sockets: {}, listener, vocabulary, logger: silent });
}

/** An outside engine has a cache and a way of drawing of its own, so only some of the contract is its. */
const OUTSIDE_ENGINES = { vllm: startVllm, ...(!lacks("llama-server") && { llamacpp: startLlamacpp }) };

const ENGINES = {
  ...OUTSIDE_ENGINES,
  sim: async (listener) => startSimEngine({ cache, tokenRange: { first: 0, end: 50 }, speedup: 8 }, limits, listener),
  onnx: startOnnx,
};

describe.each(Object.keys(ENGINES))("the %s engine", (name) => {
  let engine;
  let changes;
  beforeEach(async () => {
    changes = [];
    engine = await ENGINES[name]({ onStep: (news) => changes.push(...news), onFailure: expect.fail });
  });
  afterEach(() => engine.close());
  const tokensOf = async (request) =>
    (await collect(engine.generate(request, never()))).flatMap(({ tokens }) => tokens);

  if (!(name in OUTSIDE_ENGINES)) {
    test("tells the cached tokens first and the finish last, and reports its stored blocks", async () => {
      await tokensOf(engineRequest(range(9), 1));
      const outputs = await collect(engine.generate(engineRequest(range(9), 3), never()));
      expect(outputs.map(({ cachedTokens, finish }) => [cachedTokens, finish])).toEqual([
        [8, undefined],
        [undefined, undefined],
        [undefined, "length"],
      ]);
      expect(changes.flatMap(({ hashes }) => hashes)).toHaveLength(2);
    });

    test("continues a seeded answer from any point, and another seed gives another", async () => {
      const sampling = { ...GREEDY, temperature: 1, seed: 5n };
      const whole = await tokensOf(engineRequest(range(6), 24, { sampling }));
      const rests = await Promise.all(
        range(24).map((done) =>
          tokensOf(engineRequest([...range(6), ...whole.slice(0, done)], 24 - done, { sampling })),
        ),
      );
      expect(rests).toEqual(range(24).map((done) => whole.slice(done)));
      expect(await tokensOf(engineRequest(range(6), 24, { sampling: { ...sampling, seed: 6n } }))).not.toEqual(whole);
    });

    test("blocks read from one engine and written to another give the same answer, without being computed", async () => {
      const request = engineRequest(range(21), 8);
      const expected = await tokensOf(request);
      const hashes = blockHashes(range(20), 4);
      const blocks = await engine.hold(hashes).read(0);
      await engine.close();
      engine = await ENGINES[name]({ onStep() {}, onFailure: expect.fail });
      const hold = engine.hold(hashes);
      expect([await hold.write(1, blocks.slice(1)), await hold.write(0, [blocks[0].subarray(1)])]).toEqual([
        false,
        false,
      ]);
      expect([await hold.write(0, blocks), await hold.count()]).toEqual([true, 5]);
      expect([await tokensOf(request), engine.work.computedPromptTokens]).toEqual([expected, 1]);
      hold.release();
      await expect.poll(() => engine.load.usedBlocks).toBe(0);
    });
  }

  test("stops working on a request whose signal aborts or whose reader leaves", async () => {
    const abort = new AbortController();
    const aborted = collect(engine.generate(engineRequest([1], 4000), abort.signal));
    for await (const _ of engine.generate(engineRequest([2], 4000), never())) break;
    abort.abort();
    await expect(aborted).rejects.toThrow("aborted");
    await expect.poll(() => engine.load).toMatchObject({ running: 0, waiting: 0, usedBlocks: 0 });
    expect(engine.load.cachedBlocks).toBeLessThan(1000);
  });

  test("closing fails the running requests and refuses new ones", async () => {
    const running = expect(tokensOf(engineRequest([1], 4000))).rejects.toThrow("the engine was closed");
    await engine.close();
    await running;
    await expect(tokensOf(engineRequest([1], 1))).rejects.toThrow("the engine was closed");
  });
});

test("a crash on the ONNX engine's thread reaches the listener once, with the thread's stack", async () => {
  const onFailure = vi.fn();
  const engine = await startOnnx({ onStep() {}, onFailure });
  const pastTheVocabulary = engineRequest([1_000_000], 1);
  await expect(collect(engine.generate(pastTheVocabulary, never()))).rejects.toThrow("the engine failed");
  await engine.close();
  expect(onFailure.mock.calls.map(([{ cause }]) => cause.stack)).toEqual([expect.stringMatching(/\n +at /)]);
});
