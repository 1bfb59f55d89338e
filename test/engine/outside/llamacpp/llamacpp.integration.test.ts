import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { Code } from "../../../../src/common/stator-error.js";
import { FinishReason } from "../../../../src/gen/stator/v1/generate_pb.js";
import { GatewayClient } from "../../../../src/index.js";
import { openCheckpoint } from "../../../../src/model/checkpoint.js";
import { scratchFolder } from "../../../common/support/scratch-folder.js";
import controls from "../../../fixtures/reference/controls.json" with { type: "json" };
import greedy from "../../../fixtures/reference/greedy.json" with { type: "json" };
import { startLlamaServer } from "../../../support/llama-server.js";
import { LocalMesh } from "../../../support/local-mesh.js";
import { lacks } from "../../../support/programs.js";
import { chatInput, collect, postJson, readAnswer, tokenInput } from "../../../support/requests.js";
import { faultIn, record, SCHEMAS } from "../../../support/schemas.js";
import { range } from "../../../support/sim-scheduler.js";
import { killAll, MODEL, readyWorkers, runStator, spawnUp } from "../../../support/stator-process.js";
import { schemaForm, taggedForm } from "../../grammar/walks.js";

const KEY = "a-key-for-llama-server";
const { HF_HUB_CACHE: HUB_CACHE, HF_HUB_OFFLINE: HUB_OFFLINE } = process.env;
const sampling = { temperature: 0 };
const [{ prompt: question, expected }] = greedy.cases;
/** Four times 🦙龘, at three tokens a character. */
const PATTERN = Array(4).fill([10813, 116, 243, 180, 139, 242]).flat();

describe.skipIf(lacks("llama-server"))("a worker on a real llama-server", () => {
  const mesh = new LocalMesh();
  let server;
  let gateway;
  let worker;
  let flags;
  let client;
  const generate = (start) => client.generate({ sampling, ...start });
  const askServer = async (path, body?) =>
    (await fetch(server.url + path, { headers: { authorization: `Bearer ${KEY}` }, ...body })).json();

  beforeAll(async () => {
    vi.stubEnv("STATOR_ENGINE_API_KEY", KEY);
    // Defaults that would spoil every answer if a field were left to them.
    server = await startLlamaServer(["--ctx-size", "512", "--repeat-penalty", "5", "--mirostat", "2"], {
      LLAMA_API_KEY: KEY,
    });
    flags = { engine: "llamacpp", engineUrl: server.url };
    [gateway, worker] = await Promise.all([mesh.gateway(), mesh.worker(flags)]);
    client = new GatewayClient([gateway.address]);
  });
  afterAll(() => Promise.all([client?.close(), mesh.close(), killAll()]));

  test("gives the tokens that transformers does, and goes on past the end token when asked to", async () => {
    const answer = await readAnswer(generate({ input: tokenInput(question) }));
    expect(answer).toMatchObject({ text: "The capital of France is Paris.", finish: { reason: FinishReason.STOP } });
    const onward = await readAnswer(generate({ input: tokenInput(question), maxTokens: 14, ignoreEos: true }));
    expect(onward.tokens).toEqual(expected.slice(0, 14));
    expect(onward.finish.usage.cachedTokens).toBe(question.length - 1);
  });

  test("stops at the request's own stop token, and at the end of a slot's context", async () => {
    const start = { input: tokenInput(question), stopTokenIds: [expected[2]], sampling };
    const peer = [...mesh.mesh.peers("dynamo")].find(({ id }) => id === worker.id);
    expect((await readAnswer(peer.generate(start))).tokens).toEqual(expected.slice(0, 3));
    await expect(collect(generate({ input: tokenInput(Array(256).fill(5)) }))).rejects.toThrow("256");
    const last = await readAnswer(generate({ input: tokenInput(Array(253).fill(5)), ignoreEos: true }));
    expect([last.tokens.length, last.finish.reason]).toEqual([3, FinishReason.LENGTH]);
  });

  test.each([
    ["whole characters", PATTERN, 6],
    ["an answer that is cut inside a character", PATTERN, 5],
    ["an answer that is taken up inside a character", PATTERN.slice(0, -1), 4],
  ])("loses no token of %s", async (_, prompt, count) => {
    // A call that does not stream drops no ids. It must start at a whole character.
    const body = { prompt: PATTERN, n_predict: 6, samplers: ["temperature"], temperature: 0, mirostat: 0 };
    const whole = await askServer("/completion", {
      method: "POST",
      body: JSON.stringify({ ...body, return_tokens: true }),
    });
    expect(whole.content).toMatch(/^[🦙龘]{2}$/u);
    const answer = await readAnswer(generate({ input: tokenInput(prompt), maxTokens: count }));
    expect(answer.tokens).toEqual([...PATTERN, ...whole.tokens].slice(prompt.length, prompt.length + count));
  });

  test("passes on bytes that are no text", async () => {
    const logitBias = { [PATTERN[0]]: 100 };
    const answer = await readAnswer(generate({ input: tokenInput(question), maxTokens: 3, sampling: { logitBias } }));
    expect(answer.tokens).toEqual(Array(3).fill(PATTERN[0]));
  });

  test("holds an answer to a schema, byte for byte, and a bad schema is the request's fault", async () => {
    const ask = (schema) =>
      readAnswer(generate({ input: chatInput("Hi"), constraint: { form: { case: "jsonSchema", value: schema } } }));
    expect(JSON.parse((await ask('{"const": "東京 🦙龘 한"}')).text)).toBe("東京 🦙龘 한");
    await expect(ask('{"type": "nope"}')).rejects.toMatchObject({ code: Code.InvalidArgument });
  });

  test("calls a tool that is not strict, with keywords that the server refuses or cannot read", async () => {
    const own = new LocalMesh();
    onTestFinished(() => own.close());
    const [{ url }] = await Promise.all([own.gateway(), own.worker({ ...flags, toolFormat: "llama3" })]);
    const parameters = record({
      a: { enum: ["1"], pattern: "^\\d+$" },
      b: { enum: [7], $ref: "b.json" },
      c: { type: "boolean", minItems: 2, maxItems: 1 },
    });
    const response = await postJson(`${url}/v1/chat/completions`, {
      messages: [{ role: "user", content: "Hi" }],
      tools: [{ type: "function", function: { name: "f", parameters } }],
      tool_choice: "required",
      temperature: 0,
    });
    const [call] = (await response.json()).choices[0].message.tool_calls;
    expect(
      faultIn(call.function.arguments, record({ a: { const: "1" }, b: { const: 7 }, c: { type: "boolean" } })),
    ).toBeUndefined();
  });

  test("takes the most of everything that Stator lets through", async () => {
    const logitBias = Object.fromEntries(range(16_384, 30_000).map((token) => [token, -100]));
    const extremes = { temperature: 2, topK: 2 ** 32 - 1, topP: 0, minP: 1, seed: -(2n ** 63n), logitBias };
    const start = { input: tokenInput(question), maxTokens: 3, stopTokenIds: range(1024, 30_000), sampling: extremes };
    expect((await readAnswer(generate(start))).tokens).toEqual(expected.slice(0, 3));
  });

  test.each([
    [{ type: "string", pattern: "^*a{$" }, "pattern"],
    [{ type: "string", minLength: 9, maxLength: 2 }, "must allow some value"],
    [{ enum: [] }, "json_schema"],
    [{ anyOf: [{ $ref: "#" }, { type: "null" }] }, "json_schema"],
  ])("is spared the schema %j, which would end it, hang it or be ignored", async (schema, message) => {
    const outputs = generate({ input: chatInput("Hi"), constraint: { form: schemaForm(schema) } });
    await expect(collect(outputs)).rejects.toMatchObject({
      code: Code.InvalidArgument,
      message: expect.stringContaining(message),
    });
    expect(await askServer("/health")).toEqual({ status: "ok" });
  });

  test.each(["pattern", "pattern with escapes", "awkward names", "tagged union"])(
    "gives a valid answer for the schema: %s",
    async (name) => {
      const constraint = { form: schemaForm(SCHEMAS[name]) };
      const { text } = await readAnswer(generate({ input: tokenInput([504]), constraint }));
      expect(faultIn(text, SCHEMAS[name])).toBeUndefined();
    },
  );

  test("holds free text to a tag from its trigger on, and begins a constraint after a token", async () => {
    const ask = async (constraint) => (await readAnswer(generate({ input: tokenInput(question), constraint }))).text;
    const tags = [{ begin: "France=", jsonSchema: '{"const": 7}', end: "\b\f" }];
    expect(await ask({ form: taggedForm({ trigger: "Fr", tags, single: true }) })).toBe("The capital of France=7\b\f");
    expect(await ask({ form: schemaForm({ const: 7 }), afterTokenId: expected[1] })).toBe("The capital7");
  });

  test("takes bounds that meet, and brackets that are escaped or in a class", async () => {
    const ask = async (schema) => {
      const constraint = { form: { case: "jsonSchema", value: JSON.stringify(schema) } };
      return JSON.parse((await readAnswer(generate({ input: chatInput("Hi"), constraint }))).text);
    };
    expect(await ask({ type: "integer", exclusiveMinimum: 6, maximum: 7 })).toBe(7);
    expect(await ask({ type: "string", pattern: "^\\][}]{2}$" })).toBe("]}}");
  });

  test("applies a bias as transformers does, and a seed repeats an answer", async () => {
    const { prompt, start, tokens } = controls.cases.find(({ start }) => start.sampling?.logitBias);
    const biased = generate({ input: tokenInput(prompt), maxTokens: 8, sampling: { ...sampling, ...start.sampling } });
    expect((await readAnswer(biased)).tokens).toEqual(tokens.slice(0, 8));
    const draw = async (seed) =>
      (await readAnswer(generate({ input: tokenInput([504]), maxTokens: 5, sampling: { temperature: 1, seed } })))
        .tokens;
    const first = await draw(-1n);
    expect(await draw(-1n)).toEqual(first);
    expect(await draw(2n)).not.toEqual(first);
  });

  test.each(["repetitionPenalty", "minTokens"])("applies %s as transformers does", async (name) => {
    const alone = ({ start: { sampling, ...others } }) => Object.keys({ ...sampling, ...others }).join() === name;
    const { prompt, start, tokens } = controls.cases.find(alone);
    const asked = { ...start, sampling: { ...sampling, ...start.sampling }, maxTokens: tokens.length };
    expect((await readAnswer(generate({ input: tokenInput(prompt), ...asked }))).tokens).toEqual(tokens);
  });

  test("counts only the answer in the frequency penalty", async () => {
    const prompt = Array(6).fill(expected.slice(0, 3)).flat();
    const ask = async (ids, maxTokens, changes) =>
      (await readAnswer(generate({ input: tokenInput(ids), maxTokens, sampling: { ...sampling, ...changes } }))).tokens;
    // OpenAI's definition, a token at a time.
    const [byHand, logitBias] = [[], {}];
    while (byHand.length < 12) {
      const [token] = await ask([...prompt, ...byHand], 1, { logitBias });
      byHand.push(token);
      logitBias[token] = (logitBias[token] ?? 0) - 2;
    }
    expect(await ask(prompt, 12, { frequencyPenalty: 2 })).toEqual(byHand);
    expect(byHand.slice(0, 3)).toEqual(prompt.slice(0, 3));
    expect(byHand).not.toEqual(prompt.slice(0, 12));
  });

  test.each([
    ["presence_penalty", { sampling: { presencePenalty: 1 } }],
    ["frequency_penalty", { sampling: { frequencyPenalty: 1, repetitionPenalty: 2 } }],
    ["min_tokens", { minTokens: 1, constraint: { form: schemaForm({}) } }],
    ["logprobs", { logprobs: 1 }],
  ])("refuses %s by name", async (field, start) => {
    const outputs = collect(generate({ input: tokenInput(question), ...start }));
    await expect(outputs).rejects.toMatchObject({ code: Code.Unimplemented, field });
  });

  test("is routed to by a guess at its cache", async () => {
    const overlap = async () =>
      (await collect(generate({ input: tokenInput(Array(33).fill(7)), maxTokens: 1 })))[0].route.overlapTokens;
    expect(await overlap()).toBe(0);
    // Longer than a router expects any worker to keep a prompt without being told so.
    const clock = vi.spyOn(performance, "now").mockReturnValue(performance.now() + 700);
    expect(await overlap().finally(() => clock.mockRestore())).toBe(32);
  });

  test("no request reuses a salted prompt, nor a salted request another's", async () => {
    const cached = async (ids, cacheSalt) =>
      (await collect(generate({ input: tokenInput(ids), maxTokens: 1, cacheSalt })))[0].cachedTokens;
    expect([await cached([20, 21, 22], ""), await cached([20, 21, 22], "")]).toEqual([0, 2]);
    expect([await cached([20, 21, 22], "a"), await cached([30, 31, 32], "a")]).toEqual([0, 0]);
    expect([await cached([30, 31, 32], "b"), await cached([30, 31, 32], "")]).toEqual([0, 0]);
  });

  test("a cancel stops the server's work", async () => {
    for await (const _ of generate({ input: tokenInput([504]), ignoreEos: true, sampling: { logitBias: { 5: 100 } } }))
      break;
    await expect.poll(async () => (await askServer("/slots")).some((slot) => slot.is_processing)).toBe(false);
    const decoded = (await askServer("/slots")).map((slot) => slot.next_token?.[0].n_decoded ?? 0);
    expect(Math.max(...decoded)).toBeLessThan(200);
    expect(worker.stats()).toMatchObject({ running: 0, waiting: 0, contextTokens: 0 });
  });

  test("a wrong key, another tokenizer and another kind of engine are each refused, with the reason", async () => {
    const folder = scratchFolder();
    writeFileSync(join(folder, "key"), "wrong\n");
    const { directory } = await openCheckpoint(MODEL, { weights: false });
    writeFileSync(join(folder, "config.json"), readFileSync(join(directory, "config.json")));
    for (const name of ["tokenizer.json", "tokenizer_config.json"])
      writeFileSync(join(folder, name), readFileSync(`test/fixtures/text/byte-level/${name}`));
    const failure = (changes) => expect(mesh.worker({ ...flags, servedModelName: "other", ...changes })).rejects;
    await Promise.all([
      failure({ engineApiKeyFile: join(folder, "key") }).toThrow(/401.*STATOR_ENGINE_API_KEY/),
      failure({ model: folder }).toThrow("does not have the engine's tokenizer"),
      failure({ engine: "vllm" }).toThrow("does not answer as vLLM does"),
    ]);
  });

  test("with no --model, takes the tokenizer from the server's own file", async () => {
    vi.stubEnv("HF_HUB_CACHE", scratchFolder());
    vi.stubEnv("HF_HUB_OFFLINE", "1");
    const own = new LocalMesh();
    onTestFinished(async () => {
      vi.stubEnv("HF_HUB_CACHE", HUB_CACHE).stubEnv("HF_HUB_OFFLINE", HUB_OFFLINE);
      await own.close();
    });
    const [{ url }] = await Promise.all([own.gateway(), own.worker({ ...flags, model: undefined })]);
    const reply = await postJson(`${url}/v1/chat/completions`, { messages: greedy.cases[0].messages, temperature: 0 });
    expect(await reply.json()).toMatchObject({
      model: MODEL,
      choices: [{ message: { content: "The capital of France is Paris." } }],
    });
  });

  test("takes a strict tool with no tool_choice", async () => {
    const tools = [
      { type: "function", function: { name: "f", parameters: record({ n: { enum: [1] } }), strict: true } },
    ];
    const body = { messages: greedy.cases[0].messages, tools, max_tokens: 2 };
    expect((await postJson(`${gateway.url}/v1/chat/completions`, body)).status).toBe(200);
  });

  test("`stator up` serves from it, and shows the key to no one", async () => {
    const args = ["--engine", "llamacpp", "--engine-url", `${server.url}/v1`, "--log-level=debug"];
    const up = await spawnUp(args);
    const body = { model: MODEL, prompt: question, temperature: 0, max_tokens: 3 };
    expect((await (await postJson(`${up.url}/v1/completions`, body)).json()).choices[0].text).toBe("The capital of");
    await up.kill("SIGTERM");
    const { output } = await runStator(["up", "--dry-run", ...args]);
    expect(output).toContain(`--engine-url=${server.url}`);
    expect(output + up.output).not.toContain(KEY);
  });

  test("an answer outlives its server, and the worker leaves the mesh until there is another", async () => {
    let restarted;
    const restart = async () => {
      await server.stop();
      await expect.poll(() => readyWorkers(gateway)).toEqual([]);
      server = await startLlamaServer(["--port", server.port], { LLAMA_API_KEY: KEY });
    };
    const outputs = generate({ input: tokenInput(question), maxTokens: 20, ignoreEos: true });
    const answer = await readAnswer(outputs, () => (restarted ??= restart()));
    expect(answer).toMatchObject({ tokens: expected.slice(0, 20), workers: [worker.id, worker.id] });
  });
});
