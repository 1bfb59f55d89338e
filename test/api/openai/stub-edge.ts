import { onTestFinished } from "vitest";
import { dialectRoutes } from "../../../src/api/dialects.js";
import { errorBody } from "../../../src/api/openai/error-body.js";
import { FinishReason } from "../../../src/gen/stator/v1/generate_pb.js";
import { PublicServer } from "../../../src/http/public-server.js";
import { createHttpRouter } from "../../../src/http/router.js";
import { ActiveRequests } from "../../../src/rpc/active-requests.js";
import { silent } from "../../support/local-mesh.js";
import { postJson } from "../../support/requests.js";

export const messages = [{ role: "user", content: "Hi" }];
export const route = { model: "stub", workerId: "worker-1" };
export const finish = (reason = FinishReason.STOP) => ({ reason, usage: { promptTokens: 5, completionTokens: 2 } });
export const refusal = async (response) => ({ status: response.status, ...(await response.json()).error });

/** `piece` is text, or bytes. */
export const score = (piece, logprob?, top = []) => ({ piece: Buffer.from(piece), logprob, top });

/** The OpenAI routes on a port of their own, for one test. `script` is a handler, or the outputs of every answer. */
export async function stubEdge(script = [{ text: "Hi", finish: finish() }], maxRequests = 1000) {
  const starts = [];
  const requests = new ActiveRequests("the stub", maxRequests);
  async function* generate(start, context) {
    starts.push(start);
    for await (const output of Array.isArray(script) ? script : script(start, context)) yield { route, ...output };
  }
  const models = () => [{ name: "stub", contextLength: 0, kinds: [] }];
  const router = createHttpRouter(dialectRoutes({ generate, requests, models }), errorBody, silent);
  const server = new PublicServer([], router, silent);
  const url = `http://127.0.0.1:${await server.listen("127.0.0.1", 0)}/v1`;
  onTestFinished(() => void server.close());
  return {
    url,
    starts,
    requests,
    chat: (body = {}, init?) => postJson(`${url}/chat/completions`, { messages, ...body }, init),
    complete: (body = {}, init?) => postJson(`${url}/completions`, { prompt: "Hi", ...body }, init),
  };
}

/** Thinks, speaks, and then calls two tools, the first in pieces. */
export const TOOL_ANSWER = [
  { reasoning: "Let me " },
  { reasoning: "see.", text: "Checking." },
  { toolCalls: [{ index: 0, id: "call_a", name: "weather" }] },
  { toolCalls: [{ index: 0, arguments: '{"city":' }] },
  {
    toolCalls: [
      { index: 0, id: "", name: "", arguments: '"Oslo"}' },
      { index: 1, id: "call_b", name: "time", arguments: "{}" },
    ],
    finish: finish(FinishReason.TOOL_CALLS),
  },
];

/** "é" comes in two tokens, and the text lags them. */
export const SCORED_ANSWER = [
  { text: " a", logprobs: [score(" a", -0.5, [score(" b", -0.25), score("7", Number.NEGATIVE_INFINITY)])] },
  { logprobs: [score([0xc3], Number.NaN)] },
  { text: "é!", logprobs: [score([0xa9], -1), score("!", -2)], finish: finish(FinishReason.LENGTH) },
];

/** The same after an echo, whose first token is no part of its text. */
export const ECHOED_ANSWER = [
  { promptText: "😀x", promptLogprobs: [score("<s>"), score("😀", -3), score("x", -4, [score("x", -4)])] },
  ...SCORED_ANSWER,
];
