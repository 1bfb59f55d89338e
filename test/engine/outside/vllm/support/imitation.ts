import { serveJson } from "./recorder.js";

export const VOCAB_SIZE = 49_152;
const END_TOKEN = 2;
export const ANSWER = [504, 3575, 282];

/** Made up, and different for each token. */
export const logprobOf = (token: number) => -token / 1024;

/**
 * A vLLM as its source reads: `LogitBiasState.add_request` for what ends its engine, and `completion_stream_generator`
 * for its chunks. It always answers `ANSWER`. `claims` is the version that it tells, if that is not its own.
 */
export async function imitateVllm(version: "0.24.0" | "0.36.0", claims: string = version) {
  const state = { isDead: false, completions: 0, connections: new Set(), chats: [] };
  const replies = {
    "/health": {},
    "/metrics": {},
    "/version": { version: claims },
    "/v1/models": { data: [{ id: "imitation", max_model_len: 99 }] },
  };
  const server = await serveJson((path, body, response) => {
    if (path === "/v1/chat/completions") {
      state.chats.push(body);
      return state.isDead ? undefined : answerChat(body, response);
    }
    if (path === "/v1/completions") {
      state.completions++;
      state.connections.add(response.socket);
      if (version === "0.36.0" && body.stop_token_ids.length > 128)
        return response.writeHead(400).end('{"error": {"message": "List should have at most 128 items"}}');
      state.isDead ||= endsEngine(body);
    }
    if (state.isDead) return response.writeHead(500).end('{"error": {"message": "EngineDeadError"}}');
    if (path !== "/v1/completions")
      return response.writeHead(replies[path] ? 200 : 404).end(JSON.stringify(replies[path]));
    const echoes = body.echo && !(version === "0.36.0" && body.return_token_ids);
    for (const [index, token] of ANSWER.entries()) {
      const choice = {
        token_ids: body.return_token_ids ? [token] : null,
        logprobs: body.logprobs === undefined ? null : logprobsOf(echoes && index === 0 ? body.prompt : [], token),
        finish_reason: index === ANSWER.length - 1 ? "length" : null,
      };
      response.write(`data: ${JSON.stringify({ choices: [choice] })}\n\n`);
    }
    response.end("data: [DONE]\n\n");
  });
  return Object.assign(state, server);
}

/** As `chat_completion_stream_generator` does: the role, the text, the finish, and the usage if that was asked for. */
function answerChat({ model, stream_options: options }, response) {
  if (model !== "imitation") return response.writeHead(404).end('{"error": {"message": "The model does not exist."}}');
  const choices = [
    { delta: { role: "assistant", content: "" }, finish_reason: null },
    { delta: { content: "A red" }, finish_reason: null },
    { delta: { content: " square" }, finish_reason: "stop" },
  ];
  const usage = { choices: [], usage: { prompt_tokens: 80, completion_tokens: 4, total_tokens: 84 } };
  for (const chunk of [...choices.map((one) => ({ choices: [one] })), ...(options?.include_usage ? [usage] : [])])
    response.write(`data: ${JSON.stringify(chunk)}\n\n`);
  response.end("data: [DONE]\n\n");
}

function endsEngine({ logit_bias: bias = {}, min_tokens: minTokens, stop_token_ids: stops }) {
  const masked = minTokens > 0 ? [...new Set([...stops, END_TOKEN])] : [];
  return Object.keys(bias).length > 1024 || masked.length > 128 || masked.some((token) => token >= VOCAB_SIZE);
}

function logprobsOf(prompt: number[], token: number) {
  const tokens = [...prompt, token];
  const unlessFirst = (value) => (each, index) => (index === 0 && prompt.length > 0 ? null : value(each));
  return {
    tokens: tokens.map((each) => `token_id:${each}`),
    token_logprobs: tokens.map(unlessFirst(logprobOf)),
    top_logprobs: tokens.map(unlessFirst((each) => ({ [`token_id:${each}`]: logprobOf(each) }))),
  };
}
