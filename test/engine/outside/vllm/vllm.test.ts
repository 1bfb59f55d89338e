import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { ToolChoice } from "../../../../src/gen/stator/v1/generate_pb.js";
import { Feature } from "../../../../src/gen/stator/v1/model_card_pb.js";
import { Code, connect, GatewayClient } from "../../../../src/index.js";
import traffic from "../../../fixtures/vllm/traffic.json" with { type: "json" };
import { LocalMesh, silent } from "../../../support/local-mesh.js";
import { collect, readAnswer, tokenInput } from "../../../support/requests.js";
import { range } from "../../../support/sim-scheduler.js";
import { readyWorkers, spawnWorker } from "../../../support/stator-process.js";
import { checkTwoServers } from "./support/checks.js";
import { chunk, replay } from "./support/replayer.js";

describe("two vLLMs, replayed", () => {
  let servers;
  beforeAll(async () => {
    servers = await Promise.all(traffic.map((exchanges) => replay(exchanges)));
  });
  afterAll(() => servers.map((server) => server.close()));
  checkTwoServers(() => servers);
});

describe("a vLLM in trouble", () => {
  const COMPLETIONS = "/v1/completions";
  const start = { input: tokenInput(range(40)), maxTokens: 3 };
  let mesh;
  let gateway;
  let client;
  let warnings;
  const answering = (status, reply) => (response) => response.writeHead(status).end(reply);
  async function startServer(overrides = {}, port = 0) {
    const server = await replay(traffic[0], port);
    Object.assign(server.overrides, { [COMPLETIONS]: answering(200, chunk([8, 9], "length")), ...overrides });
    onTestFinished(server.close);
    return server;
  }
  const startWorker = (server, flags = {}) => mesh.worker({ engine: "vllm", engineUrl: server.url, ...flags });

  beforeEach(async () => {
    warnings = [];
    const warn = (fields, message) => warnings.push(`${message}: ${fields.cause}`);
    mesh = new LocalMesh(connect({ logger: Object.assign(Object.create(silent), { warn }) }));
    gateway = await mesh.gateway();
    client = new GatewayClient([gateway.address]);
  });
  afterEach(() => Promise.all([client.close(), mesh.close()]));

  test("a tool that is not strict is offered again without what the server refuses", async () => {
    const sent = [];
    const answer = (response, { structured_outputs }) => {
      const [{ content }] = JSON.parse(structured_outputs.structural_tag).format.tags;
      sent.push(content.json_schema.properties.n);
      const isRefused = "multipleOf" in sent.at(-1);
      (isRefused ? answering(400, '{"message": "not supported"}') : answering(200, chunk([8], "length")))(response);
    };
    await startWorker(await startServer({ [COMPLETIONS]: answer }));
    const n = { type: "integer", minimum: 0, multipleOf: 5 };
    const ask = (strict) => {
      const tools = [{ name: "f", parameters: JSON.stringify({ properties: { n } }), strict }];
      const value = { messages: [{ role: "user", content: "Hi" }], tools, toolChoice: ToolChoice.REQUIRED };
      return readAnswer(client.generate({ input: { case: "chat", value }, maxTokens: 1 }));
    };
    expect((await ask(false)).tokens).toEqual([8]);
    await expect(ask(true)).rejects.toMatchObject({ code: Code.InvalidArgument });
    expect(sent).toEqual([expect.objectContaining(n), { type: "integer", minimum: 0 }, n]);
  });

  test("an answer moves when the stream breaks, ends early, fails, is aborted or is not JSON", async () => {
    const faulty = await startServer();
    const [first, second] = [await startWorker(faulty), await startWorker(await startServer())];
    const faults = [
      (response) => response.write(chunk([7]), () => response.destroy()),
      (response) => response.end(chunk([7])),
      (response) => response.end(`${chunk([7])}data: {"error": {"message": "EngineDeadError", "code": 500}}\n\n`),
      (response) => response.end(chunk([7]) + chunk([], "abort")),
      (response) => response.end(`${chunk([7])}data: <html>\n\n`),
    ];
    for (const fault of faults) {
      faulty.overrides[COMPLETIONS] = fault;
      const answer = await readAnswer(client.generate({ ...start, workerId: first.id }));
      expect(answer).toMatchObject({ tokens: [7, 8, 9], workers: [first.id, second.id] });
    }
    for (const status of [401, 404, 500, 503]) {
      faulty.overrides[COMPLETIONS] = answering(status, "no");
      expect((await readAnswer(client.generate({ ...start, workerId: first.id }))).workers).toEqual([second.id]);
      // Three failures in a row would have the watchdog set the worker aside.
      faulty.overrides[COMPLETIONS] = answering(200, chunk([8, 9], "length"));
      expect((await readAnswer(client.generate({ ...start, workerId: first.id }))).workers).toEqual([first.id]);
    }
    faulty.overrides[COMPLETIONS] = answering(400, '{"error": {"message": "too odd"}}');
    const refusal = { code: Code.InvalidArgument, message: "vLLM answered 400: too odd" };
    await expect(collect(client.generate({ ...start, workerId: first.id }))).rejects.toMatchObject(refusal);
    faulty.overrides[COMPLETIONS] = answering(400, `{"message": "This model's maximum context length is 8 tokens"}`);
    const tooLong = { reason: "context_length_exceeded" };
    await expect(collect(client.generate({ ...start, workerId: first.id }))).rejects.toMatchObject(tooLong);
  });

  test("a worker joins once its engine is healthy, leaves while it is not, and returns with what it then says", async () => {
    const unhealthy = { "/health": answering(503, "") };
    const server = await startServer(unhealthy);
    const joining = startWorker(server);
    await expect.poll(() => warnings).toEqual([expect.stringMatching(/^waiting for vLLM at .*answered 503/)]);
    expect(await readyWorkers(gateway)).toEqual([]);
    delete server.overrides["/health"];
    const worker = await joining;

    const [recorded] = traffic[0].filter(({ path }) => path === COMPLETIONS);
    const overlap = async () =>
      (await collect(client.generate({ input: tokenInput(recorded.body.prompt), maxTokens: 2 })))[0].route
        .overlapTokens;
    await server.publish(recorded);
    await expect.poll(() => worker.stats().cachedBlocks).toBe(3);
    server.close();
    await expect.poll(() => readyWorkers(gateway)).toEqual([]);
    expect([...mesh.mesh.peers("dynamo")].map(({ id }) => id)).not.toContain(worker.id);

    const models = JSON.stringify({ data: [{ id: "another", max_model_len: 200 }] });
    await startServer({ "/v1/models": answering(200, models) }, Number(new URL(server.url).port));
    await expect.poll(() => readyWorkers(gateway)).toMatchObject([{ id: worker.id, model: "another" }]);
    expect(await overlap()).toBe(0);
  });

  test("a decode worker computes the prompt itself when the prefill server has no connector", async () => {
    const decode = await startWorker(await startServer(), { role: "decode" });
    const prefillServer = await startServer({ [COMPLETIONS]: answering(200, '{"kv_transfer_params": null}') });
    await startWorker(prefillServer, { role: "prefill" });
    expect((await readAnswer(client.generate({ ...start, maxTokens: 2 }))).tokens).toEqual([8, 9]);
    expect(decode.stats()).toMatchObject({ remotePrefills: 0, failedPulls: 1 });
    expect(warnings).toEqual([expect.stringContaining("--kv-transfer-config")]);
  });

  test("without zeromq or without events, routing is by guess, and a warning says why", async () => {
    await startWorker(await startServer({ "/kv_event_sources": answering(200, "{}") }), { servedModelName: "quiet" });
    vi.doMock("zeromq", () => Promise.reject(new Error("not installed")));
    onTestFinished(() => vi.doUnmock("zeromq"));
    await startWorker(await startServer(), { servedModelName: "deaf" });
    expect(warnings).toEqual([
      expect.stringMatching(/--kv-events-config.*approximate/),
      expect.stringMatching(/need the package zeromq.*approximate/),
    ]);
    const overlap = async () =>
      (await collect(client.generate({ ...start, model: "deaf", maxTokens: 2 })))[0].route.overlapTokens;
    await expect.poll(overlap, { interval: 600 }).toBe(32);
  });

  test("a forced call in tags is sent as a structural tag, unless it would be too large", async () => {
    const sent = [];
    const answer = (response, { structured_outputs }) => {
      sent.push(structured_outputs.structural_tag);
      answering(200, chunk([8], "length"))(response);
    };
    await startWorker(await startServer({ [COMPLETIONS]: answer }), { toolFormat: "gemma4" });
    const ask = (count) => {
      const properties = Object.fromEntries(range(count).map((index) => [`k${index}`, { type: "string" }]));
      const tools = [{ name: "f", parameters: JSON.stringify({ properties }), strict: true }];
      const value = { messages: [{ role: "user", content: "Hi" }], tools, toolChoice: ToolChoice.REQUIRED };
      return readAnswer(client.generate({ input: { case: "chat", value }, maxTokens: 1 }));
    };
    await ask(1);
    expect(sent).toEqual([
      expect.stringContaining(
        JSON.stringify({ type: "tag", begin: 'k0:<|"|>', content: { type: "any_text" }, end: '<|"|>' }),
      ),
    ]);
    const tags = [{ begin: "f(", jsonSchema: JSON.stringify({ properties: { ...Array(3000).fill({}) } }), end: ")" }];
    const form = { case: "tagList", value: { tags, members: { open: "{key}=", separator: "," } } };
    await expect(collect(client.generate({ ...start, constraint: { form } }))).rejects.toThrow("characters for vLLM");
  });

  test("a version that would ignore a constraint is sent none", async () => {
    await startWorker(await startServer({ "/version": answering(200, '{"version": "0.10.2"}') }));
    const constraint = { form: { case: "jsonSchema", value: "{}" } };
    await expect(collect(client.generate({ ...start, constraint }))).rejects.toThrow(Feature[Feature.JSON_SCHEMA]);
  });

  test("a worker's process ends on SIGTERM, whether its engine is there or away", async () => {
    const servers = await Promise.all([startServer(), startServer()]);
    const workers = await Promise.all(servers.map(({ url }) => spawnWorker(["--engine=vllm", `--engine-url=${url}`])));
    servers[1].close();
    await workers[1].waitFor(/waiting for vLLM/);
    expect(await Promise.all(workers.map((worker) => worker.kill("SIGTERM")))).toMatchObject([
      { code: 0 },
      { code: 0 },
    ]);
  });
});
