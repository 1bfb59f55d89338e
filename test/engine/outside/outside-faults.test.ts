import { describe, expect, onTestFinished, test, vi } from "vitest";
import { awakeNow } from "../../../src/common/awake-timer.js";
import { Code } from "../../../src/common/stator-error.js";
import { LLAMACPP } from "../../../src/engine/outside/llamacpp/llamacpp-engine.js";
import { StallWatch } from "../../../src/engine/outside/stall-watch.js";
import { VLLM } from "../../../src/engine/outside/vllm/vllm-engine.js";
import { DEFAULT_CACHE_KEY } from "../../../src/kv/cache-key.js";
import { TextModel } from "../../../src/prompt/text-model.js";
import { readTextFiles } from "../../../src/tokenizer/text-files.js";
import { connectOutsideModel } from "../../../src/worker/engines/outside.js";
import { useAwakeClock } from "../../support/awake-clock.js";
import { collect } from "../../support/requests.js";
import { serveJson } from "./vllm/support/recorder.js";

const KEY = "sk-not-to-be-shown";
const textFiles = await readTextFiles("test/fixtures/text/byte-level");
const generation = { sampling: {}, ignored: [], stopTokenIds: [] };
const modelText = { textFiles, text: TextModel.load(textFiles), generation, tokenizerDigest: "digest" };
const sampling = { temperature: 0, topK: 0, topP: 1, minP: 0, seed: 1n };
const request = { tokens: [1, 2], maxTokens: 2, sampling, stopTokenIds: [], cacheKey: DEFAULT_CACHE_KEY };
const event = (data) => `data: ${JSON.stringify(data)}\n\n`;
const status = (code, text?) => (response) => response.writeHead(code).end(text);
const json = (value) => status(200, JSON.stringify(value));
const models = (id) => json({ data: [{ id, max_model_len: 99, meta: { n_vocab: 9999, n_params: 1, size: 1 } }] });
const metrics = (count) =>
  status(200, `vllm:cache_config_info{block_size="16"} 1\nvllm:generation_tokens_total{engine="0"} ${count}`);
const ENGINES = {
  vllm: { path: "/v1/completions", chunk: (end?) => event({ choices: [{ token_ids: [7], finish_reason: end }] }) },
  llamacpp: { path: "/completion", chunk: () => event({ content: "a", tokens: [7], tokens_predicted: 1 }) },
};

/** A server that can pass for either engine. Its `routes` may be changed. */
async function setUp(engine) {
  const routes = {
    "/health": status(200),
    "/v1/models": models("first"),
    "/metrics": metrics(0),
    "/version": json({ version: "0.35.0" }),
    "/props": json({ default_generation_settings: { n_ctx: 99 }, model_path: "first.gguf" }),
    "/detokenize": (response, { tokens }) => {
      const text = Buffer.concat(tokens.map((token) => modelText.text.tokenPiece(token))).toString();
      json({ prompt: text, content: text })(response);
    },
  };
  const server = await serveJson(async (path, body, response) => (routes[path] ?? status(404))(response, body));
  const warnings = [];
  const stop = new AbortController();
  const hooks = {
    listener: { onStep() {} },
    logger: { warn: (fields, message) => warnings.push(`${message}: ${fields.cause}`) },
    signal: stop.signal,
  };
  const opened = [];
  const keep = async (connecting) => opened[opened.push(await connecting) - 1];
  onTestFinished(async () => {
    stop.abort();
    for (const model of opened) await model.engine.close();
    server.close();
  });
  const options = { engine, model: "m", blockSize: 16, outside: { url: server.url, apiKey: KEY } };
  return {
    routes,
    warnings,
    connect: () => keep(connectOutsideModel({ vllm: VLLM, llamacpp: LLAMACPP }[engine], modelText, options, hooks)),
    reconnect: (model) => keep(model.outage.reconnect()),
    generate: (model, changes?) => model.engine.generate({ ...request, ...changes }, stop.signal),
  };
}

/** Lets ten minutes pass before each check for a stall, in steps too short to be taken for a pause. */
function hurryClock() {
  const [now, check] = [performance.now.bind(performance), StallWatch.prototype.check];
  let aheadMs = 0;
  performance.now = () => now() + aheadMs;
  onTestFinished(() => void delete performance.now);
  const hurried = vi.spyOn(StallWatch.prototype, "check").mockImplementation(function (name) {
    for (const end = aheadMs + 600_000; aheadMs < end; aheadMs += 100) awakeNow();
    check.call(this, name);
  });
  onTestFinished(() => hurried.mockRestore());
  return hurried;
}

describe.each(["vllm", "llamacpp"])("%s", (engine) => {
  const { path, chunk } = ENGINES[engine];

  test("another model behind the address is an outage, though no health check fails", async () => {
    const { routes, connect, reconnect } = await setUp(engine);
    const model = await connect();
    routes["/v1/models"] = models("second");
    expect((await model.outage.begins).message).toContain("another model");
    expect((await reconnect(model)).card.name).toBe("second");
  });

  test("a hang mid-answer fails the request, and the worker returns only once a token comes", async () => {
    const { routes, connect, reconnect, generate } = await setUp(engine);
    const model = await connect();
    routes[path] = (response) => response.write(chunk());
    const clock = hurryClock();
    const failure = { code: Code.Internal, message: expect.stringContaining("no progress") };
    await expect(collect(generate(model))).rejects.toMatchObject(failure);
    clock.mockRestore();

    const probe = new Promise((resolve) => (routes[path] = resolve));
    const returning = reconnect(model);
    const response = await Promise.race([probe, returning]);
    expect(response.card).toBeUndefined();
    response.end(chunk("length"));
    expect((await returning).card.name).toBe("first");
  });
});

describe("an outside engine", () => {
  const { path, chunk } = ENGINES.vllm;

  test("is not taken for hung while it works for others, nor for a reader that has stalled", async () => {
    const { routes, connect, generate } = await setUp("vllm");
    const model = await connect();
    let made = 0;
    const threePolls = async (pace) => {
      const answer = (response) => {
        made += pace;
        metrics(made)(response);
      };
      for (let left = 3; left > 0; left--)
        await new Promise((resolve) => (routes["/metrics"] = (response) => resolve(answer(response))));
    };
    const queued = new Promise((resolve) => (routes[path] = resolve));
    hurryClock();
    const outputs = generate(model);
    const first = outputs.next();
    await threePolls(1);
    (await queued).end(chunk() + chunk("length"));
    await first;
    await threePolls(0);
    expect(await collect(outputs)).toMatchObject([{ finish: "length" }]);
  });

  test("that hangs before a first token fails the request, if its metrics stand still", async () => {
    const { routes, connect, generate } = await setUp("vllm");
    const model = await connect();
    routes[path] = () => {};
    hurryClock();
    await expect(collect(generate(model))).rejects.toThrow("no progress");
  });

  test("is not blamed for a pause of the worker itself", async () => {
    const { routes, connect, generate } = await setUp("vllm");
    const model = await connect();
    const asked = new Promise((resolve) => (routes[path] = resolve));
    const outputs = collect(generate(model));
    const answer = await asked;
    model.engine.stalls.check("vLLM");
    const clock = useAwakeClock();
    const probed = new Promise((resolve) => (routes["/detokenize"] = resolve));
    const text = model.engine.detokenize([1]);
    const probe = await probed;
    await clock.pause(600_000);
    model.engine.stalls.check("vLLM");
    json({ prompt: "late" })(probe);
    answer.end(chunk("length"));
    expect([await text, await outputs]).toMatchObject(["late", [{ finish: "length" }]]);

    const silence = expect(model.engine.detokenize([1])).rejects.toThrow("vLLM failed: no answer within 10000 ms");
    await clock.advance(10_000);
    await silence;
  });

  test("is waited for while a proxy answers 404 in its place", async () => {
    const { routes, warnings, connect, reconnect } = await setUp("vllm");
    const model = await connect();
    routes["/health"] = status(404, "no route");
    await model.outage.begins;
    const returning = reconnect(model);
    await expect.poll(() => warnings.at(-1)).toMatch(/^waiting for .*404/);
    routes["/health"] = status(200);
    expect((await returning).card.name).toBe("first");
  });

  test("with another tokenizer is refused, though the first check of it broke off", async () => {
    const { routes, connect } = await setUp("vllm");
    routes["/detokenize"] = (response) => {
      routes["/detokenize"] = json({ prompt: "other words" });
      response.destroy();
    };
    await expect(connect()).rejects.toThrow("does not have the engine's tokenizer");
  });

  test("that repeats the key in an error does not get it shown", async () => {
    const { routes, connect, generate } = await setUp("vllm");
    const model = await connect();
    routes[path] = status(401, JSON.stringify({ error: `bad key ${KEY}` }));
    await expect(collect(generate(model))).rejects.toThrow(/401: bad key \[key\]$/);
  });

  test("that cannot fetch a prefill's KV computes the prompt, but no begun answer is made twice", async () => {
    const { routes, connect, generate } = await setUp("vllm");
    const model = await connect();
    const failure = event({ error: { message: "Internal server error", code: 500 } });
    routes[path] = (response, body) => response.end(body.kv_transfer_params ? failure : chunk("length"));
    expect(await collect(generate(model, { kvTicket: "{}" }))).toMatchObject([{ tokens: [7], finish: "length" }]);
    routes[path] = (response, body) => response.end(body.kv_transfer_params ? chunk() + failure : chunk("length"));
    await expect(collect(generate(model, { kvTicket: "{}" }))).rejects.toThrow("500");
  });
});
