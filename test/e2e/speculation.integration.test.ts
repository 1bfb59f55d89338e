import { afterAll, expect, test } from "vitest";
import { scratchFolder } from "../common/support/scratch-folder.js";
import { events, postJson } from "../support/requests.js";
import { killAll, MODEL, readyWorkers, runStator, spawnGateway, spawnWorker } from "../support/stator-process.js";
import { writeTinyChatModel } from "../support/tiny-chat-model.js";

const PASSAGE =
  "The ferry leaves the north pier at seven, calls at the lighthouse, and is back before the market opens.";
const SCHEMA = {
  type: "object",
  properties: { copy: { type: "string" } },
  required: ["copy"],
  additionalProperties: false,
};
const REQUEST = {
  messages: [{ role: "user", content: `Copy this into JSON, word for word: ${PASSAGE} ${PASSAGE}` }],
  response_format: { type: "json_schema", json_schema: { name: "copy", schema: SCHEMA } },
  max_tokens: 60,
  temperature: 0.4,
  seed: 5,
  logprobs: true,
  stream: true,
};

afterAll(killAll);

test("a sampled answer under a schema is the same with either drafter, and when it moves between them", async () => {
  const gateway = await spawnGateway();
  const start = (...flags) => spawnWorker(["--join", gateway.meshAddress, ...flags]);
  const [plain, ngram, drafting] = await Promise.all([
    start(),
    start("--speculate=ngram"),
    start("--draft-model", MODEL),
  ]);
  await expect.poll(() => readyWorkers(gateway)).toHaveLength(3);
  const ask = async (worker, onTokens = (_count) => {}) => {
    const scores = [];
    const response = await postJson(`${gateway.url}/v1/chat/completions`, { ...REQUEST, worker_id: worker.id });
    for await (const { choices } of events(response)) onTokens(scores.push(...(choices[0]?.logprobs?.content ?? [])));
    return scores;
  };

  const expected = await ask(plain);
  expect(expected.length).toBeGreaterThan(20);
  expect(await ask(ngram)).toEqual(expected);
  await plain.kill("SIGTERM");
  expect(await ask(drafting, (count) => count >= 3 && drafting.child.kill("SIGKILL"))).toEqual(expected);
});

test("a draft model with other tokens is refused, and so are two drafters at once", async () => {
  const draft = ["worker", "--model", MODEL, "--draft-model", await writeTinyChatModel(scratchFolder())];
  const [other, both] = await Promise.all([runStator(draft), runStator([...draft, "--speculate=ngram"])]);
  expect(other.output).toMatch(/--draft-model must have the model's 49152 tokens \(it has 304, and \d+ differ\)/);
  expect(both.output).toContain("--speculate cannot be given with --draft-model");
  expect([other.code, both.code]).not.toContain(0);
});
