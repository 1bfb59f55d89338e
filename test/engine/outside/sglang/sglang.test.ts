import { afterEach, beforeEach, expect, test } from "vitest";
import { Code } from "../../../../src/common/stator-error.js";
import { FinishReason } from "../../../../src/gen/stator/v1/generate_pb.js";
import { GatewayClient } from "../../../../src/index.js";
import { checkListed, failuresOf, rulesWith } from "../../../conformance/support/conformance.js";
import { LocalMesh } from "../../../support/local-mesh.js";
import { collect, readAnswer, tokenInput } from "../../../support/requests.js";
import { range } from "../../../support/sim-scheduler.js";
import { imitateSglang } from "./imitation.js";

const ANSWER = [504, 3575, 282, 4649];
const END_TOKEN = 2;
const closers = [];
let mesh: LocalMesh;
beforeEach(() => {
  mesh = new LocalMesh();
});
afterEach(async () => {
  await mesh.close();
  for (const close of closers.splice(0)) close();
});

async function start({ isIncremental = false, ending = { type: "length" }, answerTo = undefined } = {}) {
  const server = await imitateSglang(answerTo ?? (() => ({ tokens: ANSWER, ending, cachedTokens: 3 })), isIncremental);
  const worker = await mesh.worker({ engine: "sglang", engineUrl: server.url });
  const client = new GatewayClient((await mesh.gateway()).address);
  closers.push(server.close, () => client.close());
  await server.subscribed;
  const generate = (fields) => client.generate({ input: tokenInput(range(40, 100)), ...fields });
  return { worker, bodies: server.bodies, generate };
}

/** A model whose next token follows from its last. As in SGLang, `ignore_eos` turns every stop token off. */
function countOn({ input_ids: prompt, sampling_params: params }) {
  const stops = [...params.stop_token_ids, END_TOKEN];
  const [favourite] = Object.keys(params.logit_bias ?? {});
  const step = params.temperature > 0 ? 1 + (params.sampling_seed % 97) : 1;
  const tokens = [];
  while (tokens.length < params.max_new_tokens) {
    let token = favourite ? Number(favourite) : 1000 + (((tokens.at(-1) ?? prompt.at(-1)) + step) % 997);
    while (tokens.length < params.min_new_tokens && stops.includes(token)) token++;
    tokens.push(token);
    if (!params.ignore_eos && stops.includes(token)) return { tokens, ending: { type: "stop" } };
  }
  return { tokens, ending: { type: "length" } };
}

test("its worker passes conformance, but for schemas, which the imitation does not follow", async () => {
  const { worker } = await start({ answerTo: countOn });
  const report = await checkListed(mesh.mesh, worker.address);
  expect(failuresOf(report).map(({ rule }) => rule)).toEqual(["feature-json-schema"]);
  const rules = ["stop-tokens", "end-tokens", "context-end", "seeded-continuation", "feature-min-tokens", "kv-hashes"];
  expect(rulesWith("pass", report)).toEqual(expect.arrayContaining(rules));
});

test.each([false, true])("each token comes once, with incremental output %s", async (isIncremental) => {
  const { generate, bodies } = await start({ isIncremental });
  const { tokens, finish } = await readAnswer(generate({ sampling: { topK: 0, logitBias: { 7: 5 } } }));
  expect([tokens, finish.reason, finish.usage.cachedTokens]).toEqual([ANSWER, FinishReason.LENGTH, 3]);
  expect(bodies[0].sampling_params).toMatchObject({
    max_new_tokens: 210,
    top_k: -1,
    ignore_eos: false,
    logit_bias: { 7: 5 },
  });
});

test("a stop token holds although ignore_eos turns the server's own off", async () => {
  const { generate, bodies } = await start();
  const { tokens, finish } = await readAnswer(generate({ ignoreEos: true, stopTokenIds: [ANSWER[1]] }));
  expect([tokens, finish.reason, bodies[0].sampling_params.ignore_eos]).toEqual([
    ANSWER.slice(0, 2),
    FinishReason.STOP,
    true,
  ]);
});

test("an abort is an error, not an end", async () => {
  const { generate } = await start({ ending: { type: "abort", message: "no such grammar", status_code: 400 } });
  await expect(collect(generate({}))).rejects.toMatchObject({
    code: Code.InvalidArgument,
    message: expect.stringContaining("no such grammar"),
  });
});

test("its KV events, with signed hashes, keep salts apart", async () => {
  const { generate, worker } = await start();
  // Events come on a socket of their own, and may follow the answer.
  const cachedAfter = async (cacheSalt) => (await collect(generate({ cacheSalt }))) && worker.stats().cachedBlocks;
  await expect.poll(() => cachedAfter("ann")).toBe(2);
  await expect.poll(() => cachedAfter("")).toBe(4);
  expect((await collect(generate({ cacheSalt: "bob" })))[0].route.overlapTokens).toBe(0);
});
