import { create } from "@bufbuild/protobuf";
import fc from "fast-check";
import { describe, expect, onTestFinished, test } from "vitest";
import { resolveOptions } from "../../src/cli/options/option-spec.js";
import { GATEWAY_OPTIONS } from "../../src/cli/options/options.js";
import { StartSchema } from "../../src/gen/stator/v1/generate_pb.js";
import { openRouter, ROUTER_COMMAND_OPTIONS } from "../../src/roles/router.js";
import { matches } from "../../src/router/model-aliases.js";
import { LocalMesh } from "../support/local-mesh.js";
import { counting } from "../support/memory-mesh.js";
import { collect, postJson, textInput } from "../support/requests.js";

test("a pattern matches what its regular expression does", () => {
  const of = (...units) => fc.string({ unit: fc.constantFrom(...units), maxLength: 6 });
  fc.assert(
    fc.property(of("a", "b", "*"), of("a", "b"), (pattern, name) => {
      expect(matches(pattern, name)).toBe(new RegExp(`^${pattern.replaceAll("*", ".*")}$`).test(name));
    }),
    { numRuns: 2000 },
  );
});

test.each([
  ["claude", "must be ALIAS=MODEL"],
  ["a=", "must be ALIAS=MODEL"],
  ["big=claude-*", 'and not the pattern "claude-*"'],
  ["a=b,b=c", 'and not the alias "b"'],
  ["a=b, a=c", 'must give "a" only once'],
  ["claude-*=a,claude-haiku-*=b", 'must give "claude-haiku-*" before "claude-*"'],
])("refuses the list %s", (list, message) => {
  expect(() => resolveOptions(GATEWAY_OPTIONS, {}, { STATOR_MODEL_ALIAS: list })).toThrow(message);
});

describe("a gateway with aliases", () => {
  const modelAlias = "*haiku*=small, claude-*=big,gpt-5=big,small-2=big,lost=absent,o*=absent";

  async function startMesh({ remote = false } = {}) {
    const local = new LocalMesh();
    onTestFinished(() => local.close());
    const workers = {};
    for (const name of ["big", "small", "small-2", "claude-own"])
      workers[name] = await local.custom(counting(), { name, fingerprint: name, contextLength: 64 + name.length });
    const router =
      remote && (await openRouter(local.mesh, resolveOptions(ROUTER_COMMAND_OPTIONS, { port: 0, meshPort: 0 }, {})));
    if (router) onTestFinished(() => router.service.drain(0).then(() => router.closed));
    const gateway = await local.gateway({ modelAlias, ...(router && { remoteRouter: router.service.address }) });
    const post = async (path, body) => (await postJson(gateway.url + path, body)).json();
    const get = async (path) => (await fetch(gateway.url + path)).json();
    const complete = (model, more = {}) => post("/v1/completions", { model, prompt: "Hi", max_tokens: 1, ...more });
    return { workers, gateway, post, get, complete };
  }

  test("takes a served name, then an exact alias, then the first pattern, and counts by served names", async () => {
    const { complete, gateway } = await startMesh();
    const served = {
      "claude-sonnet-4-5-20250929": "big",
      "claude-haiku-4-5": "small",
      "gpt-5": "big",
      "small-2": "small-2",
      "claude-own": "claude-own",
    };
    for (const [asked, name] of Object.entries(served)) expect((await complete(asked)).model).toBe(name);
    expect((await complete("gpt-5-codex")).error.message).toContain('the model "gpt-5-codex" is not served');
    expect((await complete("o3")).error.message).toContain(
      'the model "absent", which --model-alias gives for "lost", "o*", is not served',
    );
    const metrics = await (await fetch(`${gateway.url}/metrics`)).text();
    expect(metrics).toContain('model="big"');
    expect(metrics).not.toMatch(/sonnet|haiku|gpt-5|absent/);
  });

  test("an exact alias takes over from a model that has left, and a pattern does not", async () => {
    const { complete, workers, gateway } = await startMesh();
    await Promise.all([workers["small-2"].drain(0), workers["claude-own"].drain(0)]);
    await expect.poll(() => gateway.catalog.pools.length).toBe(2);
    expect((await complete("small-2")).model).toBe("big");
    expect((await complete("claude-own")).error.message).toContain('the model "claude-own" has no ready worker');
  });

  test("lists exact aliases, and finds and tokenizes by any", async () => {
    const { get, post } = await startMesh();
    const { data } = await get("/v1/models");
    expect(data.map(({ id }) => id)).toEqual(["big", "claude-own", "small", "small-2", "gpt-5"]);
    expect(data.at(-1)).toMatchObject({ alias_of: "big", max_model_len: 67 });
    expect(await get("/v1/models/claude-haiku%2F4")).toMatchObject({ id: "claude-haiku/4", alias_of: "small" });
    const { tokens, max_model_len: context } = await post("/tokenize", { model: "claude-haiku-4", prompt: "Hi" });
    expect(context).toBe(69);
    const message = { model: "claude-haiku-4", messages: [{ role: "user", content: "Hi" }], max_tokens: 1 };
    const { usage } = await post("/v1/messages", message);
    expect((await post("/v1/messages/count_tokens", message)).input_tokens).toBe(usage.input_tokens);
    const response = await post("/v1/responses", { model: "gpt-5", input: "Hi", max_output_tokens: 16 });
    expect(response.usage.output_tokens).toBe(16);
    expect(await post("/detokenize", { model: "gpt-5", tokens })).toEqual({ prompt: "Hi" });
  });

  test("works with a standalone router that has no aliases, with a pin and with a resume", async () => {
    const { complete, workers, gateway } = await startMesh({ remote: true });
    const body = { model: "claude-x", prompt: "Hi", max_tokens: 1 };
    const routeOf = async () => (await postJson(`${gateway.url}/v1/completions`, body)).headers.get("x-stator-route");
    await expect.poll(routeOf).toContain("remote");
    expect((await complete("claude-x", { worker_id: workers.big.id })).model).toBe("big");
    expect((await complete("claude-x", { worker_id: workers.small.id })).error.param).toBe("worker_id");
    const resume = { fingerprint: "big", tokenIds: [71] };
    const start = create(StartSchema, { model: "claude-x", input: textInput("Hi"), maxTokens: 2, resume });
    const outputs = await collect(gateway.gateway.generate(start, new AbortController()));
    expect(outputs[0].route.model).toBe("big");
    expect(outputs.at(-1).finish.usage.completionTokens).toBe(2);
  });
});
