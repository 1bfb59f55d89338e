import { afterAll, beforeAll, expect, test } from "vitest";
import { ToolFormat } from "../../../src/gen/stator/v1/model_card_pb.js";
import { LocalMesh } from "../../support/local-mesh.js";
import { collect, events, postJson } from "../../support/requests.js";
import { reciting, spell, tokenizer } from "../../support/scripted-model.js";
import { messages } from "./stub-edge.js";

const local = new LocalMesh();
const tools = [{ type: "function", function: { name: "weather" } }];
let script: number[];
let gateway;
beforeAll(async () => {
  const card = { toolFormat: ToolFormat.HERMES, stopTokenIds: [tokenizer.eosTokenId] };
  await local.custom(
    reciting(() => script),
    card,
  );
  gateway = await local.gateway();
});
afterAll(() => local.close());

const WITH_CITY = '{"name": "weather", "arguments": {"city": "Oslo"}}';

test.each([
  ["a call", WITH_CITY, null, '{"city": "Oslo"}', "tool_calls"],
  ["a call with no parameters", '{"name": "weather"}', null, "{}", "tool_calls"],
  ["a call that max_tokens cuts", WITH_CITY, 52, '{"city"', "length"],
])("%s has its arguments as a string, whole and streamed", async (_, call, max_tokens, json, reason) => {
  script = [...(await spell(`<tool_call>\n${call}\n</tool_call>`)), tokenizer.eosTokenId];
  const send = (stream) => postJson(`${gateway.url}/v1/chat/completions`, { messages, tools, max_tokens, stream });
  expect((await (await send(false)).json()).choices).toMatchObject([
    {
      message: { content: null, tool_calls: [{ function: { name: "weather", arguments: json } }] },
      finish_reason: reason,
    },
  ]);
  const chunks = (await collect(events(await send(true)))).map(({ choices }) => choices[0]);
  const pieces = chunks.flatMap(({ delta }) => delta.tool_calls ?? []).map((piece) => piece.function.arguments);
  expect([pieces.join(""), chunks.at(-1).finish_reason]).toEqual([json, reason]);
});
