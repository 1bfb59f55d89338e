import { describe, expect, onTestFinished, test } from "vitest";
import { findCard } from "../../../../src/conformance/find-card.js";
import { FinishReason } from "../../../../src/gen/stator/v1/generate_pb.js";
import { Code, GatewayClient } from "../../../../src/index.js";
import { LocalMesh } from "../../../support/local-mesh.js";
import { collect, readAnswer, tokenInput } from "../../../support/requests.js";
import { range } from "../../../support/sim-scheduler.js";
import { ANSWER, imitateVllm, logprobOf, VOCAB_SIZE } from "./support/imitation.js";

const PROMPT = [10, 11, 12, 13];
const biasOf = (count) => ({ sampling: { logitBias: Object.fromEntries(range(count).map((token) => [token, 1])) } });

async function setUp(...versions: Parameters<typeof imitateVllm>) {
  const server = await imitateVllm(...versions);
  const mesh = new LocalMesh();
  const gateway = await mesh.gateway();
  const worker = await mesh.worker({ engine: "vllm", engineUrl: server.url });
  // A worker's port serves Generate too, which is how a gateway that knows no limits calls it.
  const [client, direct] = [gateway, worker].map(({ address }) => new GatewayClient([address]));
  onTestFinished(async () => {
    await Promise.all([client.close(), direct.close(), mesh.close()]);
    server.close();
  });
  const ask = (start, through = client) => through.generate({ input: tokenInput(PROMPT), maxTokens: 3, ...start });
  return { server, ask, direct };
}

describe("vLLM's limits", () => {
  test("a request past one is refused by the gateway and by the worker, and never reaches the server", async () => {
    const { server, ask, direct } = await setUp("0.36.0");
    const tooManyStops = /^stop_token_ids must have at most 128 items with min_tokens, .* got 129$/;
    for (const [start, message] of [
      [biasOf(1025), /^logit_bias must have at most 1024 tokens .* got 1025$/],
      [{ minTokens: 1, stopTokenIds: range(128, 1000) }, tooManyStops],
      [{ minTokens: 1, stopTokenIds: range(128, 1000), ignoreEos: true }, tooManyStops],
    ]) {
      const refusal = { code: Code.InvalidArgument, message: expect.stringMatching(message) };
      await expect(collect(ask(start))).rejects.toMatchObject(refusal);
      await expect(collect(ask(start, direct))).rejects.toMatchObject(refusal);
    }
    expect(server.completions).toBe(0);
  });

  test("a request that is just within them is served", async () => {
    const { server, ask, direct } = await setUp("0.36.0");
    for (const start of [
      biasOf(1024),
      { minTokens: 1, stopTokenIds: [2, ...range(127, 1000)] },
      { stopTokenIds: range(1024, 10_000) },
    ])
      expect((await readAnswer(ask(start))).tokens).toEqual(ANSWER);
    expect((await readAnswer(ask({ minTokens: 1, stopTokenIds: [VOCAB_SIZE] }, direct))).tokens).toEqual(ANSWER);
    expect(server.isDead).toBe(false);
  });

  test("a stop token that it cannot be sent still ends the answer", async () => {
    const { ask, direct } = await setUp("0.36.0");
    const outputs = await collect(ask({ stopTokenIds: [...range(500, 10_000), ANSWER[1]], logprobs: 0 }, direct));
    expect(outputs.flatMap(({ logprobs }) => logprobs.map(({ tokenId }) => tokenId))).toEqual(ANSWER.slice(0, 2));
    expect(outputs.at(-1).finish.reason).toBe(FinishReason.STOP);
  });
});

test("--max-batch-size tells gateways how many requests it runs at once", async () => {
  const [server, mesh] = [await imitateVllm("0.36.0"), new LocalMesh()];
  onTestFinished(() => mesh.close().then(server.close));
  const { address } = await mesh.worker({ engine: "vllm", engineUrl: server.url, maxBatchSize: 8 });
  expect((await findCard(mesh.mesh.registry, "dynamo", address)).capacity.maxRunning).toBe(8);
});

test("answers that follow each other share connections", async () => {
  const { server, ask } = await setUp("0.36.0");
  for (const _ of range(10)) await collect(ask({}));
  expect(server.connections.size).toBeLessThan(5);
});

describe("a prompt's scores", () => {
  const start = { echo: true, logprobs: 1 };

  test.each(["0.24.0", "0.36.0"] as const)("come from vLLM %s, with the answer's", async (version) => {
    const outputs = await collect((await setUp(version)).ask(start));
    const pairs = (key) => outputs.flatMap((output) => output[key]).map(({ tokenId, logprob }) => [tokenId, logprob]);
    const scored = (token) => [token, logprobOf(token)];
    expect(pairs("promptLogprobs")).toEqual([[PROMPT[0], undefined], ...PROMPT.slice(1).map(scored)]);
    expect(pairs("logprobs")).toEqual(ANSWER.map(scored));
    expect(outputs.flatMap(({ tokenIds }) => tokenIds)).toEqual(ANSWER);
  });

  test("that are left out fail the request", async () => {
    const { ask, direct } = await setUp("0.36.0", "0.35.1.dev1");
    await expect(collect(ask(start, direct))).rejects.toThrow("vLLM did not score each token of the prompt");
  });
});
