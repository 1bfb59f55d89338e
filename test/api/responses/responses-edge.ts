import { expect } from "vitest";
import { FinishReason } from "../../../src/gen/stator/v1/generate_pb.js";
import { postJson } from "../../support/requests.js";
import { finish, stubEdge } from "../openai/stub-edge.js";

export const weather = { type: "function", name: "weather", parameters: { type: "object" } };
export const patch = {
  type: "custom",
  name: "patch",
  description: "Edits files.",
  format: { type: "grammar", syntax: "lark", definition: 'start: "begin" /.+/' },
};
export const crm = {
  type: "namespace",
  name: "crm",
  description: "Customers.",
  tools: [{ type: "function", name: "find", description: "By name." }, patch],
};

/** The Responses routes over scripted outputs. */
export async function responsesEdge(script?) {
  const edge = await stubEdge(script);
  const url = `${edge.url}/responses`;
  const send = (body = {}, init?) => postJson(url, { input: "Hi", ...body }, init);
  const create = async (body?) => {
    const response = await send(body);
    expect(response.status, await response.clone().text()).toBe(200);
    return response.json();
  };
  return {
    ...edge,
    base: edge.url,
    url,
    send,
    create,
    stream: async (body = {}, init?) => eventsIn(await (await send({ ...body, stream: true }, init)).text()),
    /** The chat that the gateway gets for a body. */
    async chatOf(body) {
      await create(body);
      return edge.starts.at(-1).input.value;
    },
  };
}

export function eventsIn(text: string) {
  return text
    .split("\n\n")
    .slice(0, -1)
    .map((block) => {
      const [, type, data] = /^event: (.+)\ndata: ([^\n]+)$/.exec(block);
      const event = JSON.parse(data);
      expect(event.type).toBe(type);
      return event;
    });
}

/** Calls the custom tool in the namespace `crm`. */
export const CUSTOM_ANSWER = [
  { toolCalls: [{ index: 0, id: "call_c", name: "crm__patch", arguments: '{"input": "begin\\' }] },
  { toolCalls: [{ index: 0, arguments: 'n\\"é\\""}' }], finish: finish(FinishReason.TOOL_CALLS) },
];
