import Anthropic from "@anthropic-ai/sdk";
import { postJson } from "../../support/requests.js";
import { messages, stubEdge } from "../openai/stub-edge.js";

export const REQUEST = { model: "stub", max_tokens: 2, messages };

/** `stubEdge`, with Anthropic's SDK and a way to send any body. */
export async function stubClient(...script: Parameters<typeof stubEdge>) {
  const edge = await stubEdge(...script);
  const client = new Anthropic({ baseURL: new URL(edge.url).origin, apiKey: "made-up", maxRetries: 0 });
  return { ...edge, client, send: (body = {}) => postJson(`${edge.url}/messages`, { ...REQUEST, ...body }) };
}

/** The data of a stream's events. Claude Code needs each to have its type in an `event:` line too. */
export function eventsIn(stream: string) {
  return stream
    .split("\n\n")
    .slice(0, -1)
    .map((event) => {
      const [, type, data] = /^event: (\w+)\ndata: ([^\n]*)$/.exec(event);
      if (JSON.parse(data).type !== type) throw new Error(`${event} has two types`);
      return JSON.parse(data);
    });
}
