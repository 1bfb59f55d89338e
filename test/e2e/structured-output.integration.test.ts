import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { FinishReason, GatewayClient } from "../../src/index.js";
import { chatInput, postJson, readAnswer } from "../support/requests.js";
import { faultIn, record, SCHEMAS } from "../support/schemas.js";
import { killAll, readyWorkers, spawnGateway, spawnWorker } from "../support/stator-process.js";

const GENERATIONS = 200;
const AT_ONCE = 24;

let gateway;
let workers;
let client: GatewayClient;
beforeAll(async () => {
  gateway = await spawnGateway();
  workers = await Promise.all([0, 1].map(() => spawnWorker(["--join", gateway.meshAddress, "--precision=q8"])));
  await vi.waitUntil(async () => (await readyWorkers(gateway)).length === 2, 30_000);
  client = new GatewayClient(gateway.address);
});
afterAll(async () => {
  client?.close();
  await killAll();
});

function chat(response_format, fields = {}) {
  const messages = [{ role: "user", content: "Give the name and age of a person as JSON." }];
  return postJson(`${gateway.url}/v1/chat/completions`, { messages, response_format, temperature: 0, ...fields });
}

const schemaFormat = (schema) => ({ type: "json_schema", json_schema: { name: "answer", schema } });

test.each([
  [{ type: "json_object" }, { type: "object" }],
  [schemaFormat(SCHEMAS.person), SCHEMAS.person],
])("response_format %j", async (format, schema) => {
  const [{ message, finish_reason }] = (await (await chat(format, { max_tokens: 200 })).json()).choices;
  expect(finish_reason).toBe("stop");
  expect(faultIn(message.content, schema)).toBeUndefined();
});

test("a keyword that would not be enforced is refused by name", async () => {
  const response = await chat(schemaFormat({ properties: { tags: { type: "array", uniqueItems: true } } }));
  expect(response.status).toBe(400);
  expect((await response.json()).error).toMatchObject({
    param: "response_format.json_schema.schema",
    message: expect.stringContaining('uniqueItems at "#/properties/tags" is not supported'),
  });
});

test("an integer keeps to its multipleOf", async () => {
  const schema = { type: "integer", multipleOf: 5, minimum: 0, maximum: 60 };
  for (let seed = 0; seed < 4; seed++) {
    const [{ message }] = (await (await chat(schemaFormat(schema), { temperature: 1, seed })).json()).choices;
    expect(faultIn(message.content, schema)).toBeUndefined();
  }
});

const tool = (name: string, parameters: object, strict = false) => ({
  type: "function",
  function: { name, parameters, strict },
});
const TAGS = { type: "array", items: { type: "string", maxLength: 5 }, maxItems: 2, uniqueItems: true };
const MINUTES = { type: "integer", multipleOf: 15, minimum: 100, maximum: 200 };
const ONE_CALL = { parallel_tool_calls: false, max_tokens: 200 };

test("a call is required of tools that are not strict, though one has uniqueItems", async () => {
  const tools = [tool("tag", record({ tags: TAGS })), tool("wait", record({ minutes: MINUTES }))];
  const [choice] = (await (await chat(undefined, { tools, tool_choice: "required", ...ONE_CALL })).json()).choices;
  expect(choice.finish_reason).toBe("tool_calls");
  expect(["tag", "wait"]).toContain(choice.message.tool_calls[0].function.name);
});

test.each([
  ["keeps the keywords beside one that is skipped", TAGS, MINUTES],
  ["is loosened when it is too large to compile", { type: "array", minItems: 1e9, items: false }, { type: "integer" }],
])("a tool that is not strict %s", async (_, tags, minutes) => {
  const tools = [tool("plan", { ...record({ minutes: MINUTES, tags }), required: ["minutes"] })];
  const tool_choice = { type: "function", function: { name: "plan" } };
  const [{ message }] = (await (await chat(undefined, { tools, tool_choice, ...ONE_CALL })).json()).choices;
  const schema = { properties: { minutes }, required: ["minutes"] };
  expect(faultIn(message.tool_calls[0].function.arguments, schema)).toBeUndefined();
});

test("a strict tool is still refused beside one that is not", async () => {
  const tools = [tool("loose", record({ tags: TAGS })), tool("exact", record({ labels: TAGS }), true)];
  const response = await chat(undefined, { tools, tool_choice: "required" });
  expect(response.status).toBe(400);
  expect((await response.json()).error.message).toContain('uniqueItems at "#/properties/labels" is not supported');
});

test("seeded answers are all valid, though a worker is killed in the middle of some", async () => {
  const schemas = Object.entries(SCHEMAS);
  const answers = [];
  let killed = false;

  async function generate(seed: number) {
    const [name, schema] = schemas[seed % schemas.length];
    const outputs = client.generate({
      input: chatInput("Answer in JSON."),
      sampling: { temperature: 1, seed: BigInt(seed) },
      maxTokens: 400,
      constraint: { form: { case: "jsonSchema", value: JSON.stringify(schema) } },
    });
    let workerId: string;
    let movedAt = 0;
    const answer = await readAnswer(outputs, ({ route, tokenIds }, count) => {
      if (route && workerId) movedAt = count - tokenIds.length;
      workerId = route?.workerId ?? workerId;
      // This schema's answers are long enough to be under way when the signal lands.
      if (killed || seed < GENERATIONS / 2 || name !== "coordinates") return;
      killed = true;
      workers.find(({ id }) => id === workerId).kill("SIGKILL");
    });
    answers.push({ ...answer, movedAt, fault: faultIn(answer.text, schema) });
  }

  const seeds = Array(GENERATIONS).keys();
  await Promise.all(
    Array.from({ length: AT_ONCE }, async () => {
      for (const seed of seeds) await generate(seed);
    }),
  );

  expect(schemas.length).toBeGreaterThanOrEqual(20);
  expect(answers).toHaveLength(GENERATIONS);
  expect(answers.filter(({ fault, finish }) => fault || finish.reason !== FinishReason.STOP)).toEqual([]);
  expect(new Set(answers.map(({ text }) => text)).size).toBeGreaterThan(GENERATIONS / 2);
  // More than the stop token was still to come.
  expect(answers.filter(({ movedAt, tokens }) => movedAt > 0 && movedAt < tokens.length - 1)).not.toEqual([]);
  expect(await readyWorkers(gateway)).toHaveLength(1);
}, 240_000);
