import { Ajv } from "ajv";
import { afterEach, expect, test, vi } from "vitest";
import { ToolChoice } from "../../src/gen/stator/v1/generate_pb.js";
import { FinishReason, GatewayClient } from "../../src/index.js";
import { postJson } from "../support/requests.js";
import { killAll, readyWorkers, spawnGateway, spawnWorker } from "../support/stator-process.js";

afterEach(killAll);

async function startMesh(count: number, flags: string[]) {
  const gateway = await spawnGateway();
  const workers = await Promise.all(
    Array.from({ length: count }, () => spawnWorker(["--join", gateway.meshAddress, "--precision=q8", ...flags])),
  );
  await vi.waitUntil(async () => (await readyWorkers(gateway)).length === count, 400_000);
  return { gateway, workers };
}

test("a forced call in tags is valid, though its worker is killed in the middle of it", async () => {
  const { gateway, workers } = await startMesh(2, ["--tool-format=qwen-xml"]);
  const schema = {
    type: "object",
    properties: {
      city: { type: "string", maxLength: 12 },
      days: { type: "array", items: { type: "integer", minimum: 1, maximum: 31 }, minItems: 12, maxItems: 12 },
      unit: { enum: ["celsius", "fahrenheit"] },
    },
    required: ["city", "days", "unit"],
  };
  const chat = {
    messages: [{ role: "user", content: "What is the weather in Oslo?" }],
    tools: [{ name: "weather", parameters: JSON.stringify(schema), strict: true }],
    toolChoice: ToolChoice.REQUIRED,
    singleToolCall: true,
  };
  const client = new GatewayClient(gateway.address);
  const workerIds = [];
  let [json, reason] = ["", undefined];
  for await (const { route, toolCalls, finish } of client.generate({
    input: { case: "chat", value: chat },
    maxTokens: 300,
  })) {
    if (route) workerIds.push(route.workerId);
    if (json === "" && toolCalls[0]?.arguments) workers.find(({ id }) => id === workerIds[0]).kill("SIGKILL");
    json += toolCalls.map((call) => call.arguments).join("");
    reason = finish?.reason;
  }
  client.close();
  expect([new Set(workerIds).size, reason]).toEqual([2, FinishReason.TOOL_CALLS]);
  expect(new Ajv().validate(schema, JSON.parse(json)), json).toBe(true);
}, 240_000);

/** It needs a model that was trained on tools, such as HuggingFaceTB/SmolLM2-1.7B-Instruct, which is 3.4 GB. */
const TOOL_MODEL = process.env.STATOR_TOOL_MODEL;

test.skipIf(!TOOL_MODEL)(
  "STATOR_TOOL_MODEL calls a tool freely, and answers from its result",
  async () => {
    const { gateway } = await startMesh(1, ["--model", TOOL_MODEL]);
    const parameters = { type: "object", properties: { city: { type: "string" } }, required: ["city"] };
    const tools = [
      { type: "function", function: { name: "weather", description: "The weather in a city", parameters } },
    ];
    const messages = [{ role: "user", content: "What is the weather in Oslo?" }];
    const ask = async () => {
      const body = { messages, tools, tool_choice: "auto", temperature: 0, max_tokens: 60 };
      return (await (await postJson(`${gateway.url}/v1/chat/completions`, body)).json()).choices[0];
    };

    const first = await ask();
    expect(first).toMatchObject({
      finish_reason: "tool_calls",
      message: { tool_calls: [{ function: { name: "weather" } }] },
    });
    const [call] = first.message.tool_calls;
    expect(JSON.parse(call.function.arguments)).toEqual({ city: "Oslo" });
    messages.push(first.message, { role: "tool", tool_call_id: call.id, content: "It is 17 degrees and sunny." });
    expect(await ask()).toMatchObject({ finish_reason: "stop", message: { content: expect.stringContaining("17") } });
  },
  540_000,
);
