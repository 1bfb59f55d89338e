import { afterEach, beforeEach, expect, test } from "vitest";
import { Feature } from "../../src/gen/stator/v1/model_card_pb.js";
import { Code, GatewayClient, ModelInput, StatorError } from "../../src/index.js";
import { LocalMesh } from "../support/local-mesh.js";
import { collect, readAnswer, textInput } from "../support/requests.js";
import { reciting } from "../support/scripted-model.js";

let local: LocalMesh;
let client: GatewayClient;
beforeEach(async () => {
  local = new LocalMesh();
  client = new GatewayClient([(await local.gateway()).address]);
});
afterEach(async () => {
  client.close();
  await local.close();
});

const script = () => [100, 101, 102];
const penalized = { input: textInput("Hi"), sampling: { presencePenalty: 1 } };

test.each([
  ["of its pool", ""],
  ["with another fingerprint", "other"],
])("a request goes to the one worker %s that has what it needs", async (_, fingerprint) => {
  for (const _ of [1, 2]) await local.custom(reciting(script));
  const able = await local.custom(reciting(script), { features: [Feature.PENALTIES], fingerprint });
  for (let count = 0; count < 10; count++)
    expect((await readAnswer(client.generate(penalized))).workers).toEqual([able.id]);
});

test.each([ModelInput.TOKENS, ModelInput.TEXT])("what no worker has is refused by name (input %i)", async (input) => {
  await local.custom(reciting(script), { input });
  await expect(readAnswer(client.generate(penalized))).rejects.toMatchObject({
    code: Code.Unimplemented,
    field: "presence_penalty",
    message: 'presence_penalty is not supported here: it needs a worker of "custom" with FEATURE_PRESENCE_PENALTY',
  });
});

test("a half-made answer with penalties moves only to a worker that replays it", async () => {
  const error = new StatorError(Code.Unavailable, "handing over");
  const first = await local.custom(reciting(script, { failAfter: 1, error }), { features: [Feature.PENALTIES] });
  for (const _ of [1, 2, 3]) await local.custom(reciting(script), { features: [Feature.PENALTIES] });
  const able = await local.custom(reciting(script), { features: [Feature.PENALTIES, Feature.REPLAY] });
  const answer = await readAnswer(client.generate({ ...penalized, workerId: first.id }));
  expect(answer).toMatchObject({ tokens: script(), workers: [first.id, able.id] });
});

test("an answer moves between fingerprints only within an interchange group", async () => {
  const error = new StatorError(Code.Unavailable, "handing over");
  const interchangeGroup = "any";
  const first = await local.custom(reciting(script, { failAfter: 1, error }), { fingerprint: "a", interchangeGroup });
  for (const _ of [1, 2, 3]) await local.custom(reciting(script), { fingerprint: "a" });
  const other = await local.custom(reciting(script), { fingerprint: "b", interchangeGroup });
  const answer = await readAnswer(client.generate({ input: textInput("Hi"), workerId: first.id }));
  expect(answer).toMatchObject({ tokens: script(), workers: [first.id, other.id] });
});

test("a reader that falls behind loses no score", async () => {
  const tokenIds = Array.from({ length: 300 }, (_, index) => 100 + index);
  const burst = async function* () {
    for (const tokenId of tokenIds) yield { tokenIds: [tokenId], logprobs: [{ tokenId, logprob: -1 }] };
  };
  await local.custom(burst, { features: [Feature.LOGPROBS] });
  const outputs = await collect(client.generate({ input: textInput("Hi"), logprobs: 0 }));
  expect(outputs.length).toBeLessThan(tokenIds.length);
  expect(outputs.flatMap(({ logprobs }) => logprobs.map(({ tokenId }) => tokenId))).toEqual(tokenIds);
});

test("a model's default penalty applies until a worker that lacks penalties joins its group", async () => {
  const penalties = [];
  const handler = (start) => {
    penalties.push(start.sampling.repetitionPenalty);
    return reciting(script)(start);
  };
  const card = { interchangeGroup: "any", samplingDefaults: { repetitionPenalty: 1.1 } };
  await local.custom(handler, { ...card, features: [Feature.PENALTIES] });
  await readAnswer(client.generate({ input: textInput("Hi") }));
  const { id: workerId } = await local.custom(handler, card);
  await readAnswer(client.generate({ input: textInput("Hi"), workerId }));
  expect(penalties).toEqual([1.1, 1]);
});
