import { createParser } from "eventsource-parser";
import { request } from "undici";

/** The times are those of `performance.now()`. */
export interface TimedAnswer {
  text: string;
  tokens: number;
  promptTokens: number;
  cachedTokens: number;
  sentAt: number;
  firstAt: number;
  lastAt: number;
}

/** Streams a greedy answer of the model "bench": to a chat if `fields` has messages, and otherwise to a prompt. */
export async function timeAnswer(url: string, fields: object, onFirst?: () => void): Promise<TimedAnswer> {
  const path = "messages" in fields ? "chat/completions" : "completions";
  const stream = { stream: true, stream_options: { include_usage: true } };
  const body = JSON.stringify({ model: "bench", temperature: 0, ...stream, ...fields });
  const answer = {
    text: "",
    tokens: 0,
    promptTokens: 0,
    cachedTokens: 0,
    sentAt: performance.now(),
    firstAt: 0,
    lastAt: 0,
  };
  const parser = createParser({
    onEvent({ data }) {
      if (data === "[DONE]") return;
      const { choices, usage } = JSON.parse(data);
      answer.tokens = usage?.completion_tokens ?? answer.tokens;
      answer.promptTokens = usage?.prompt_tokens ?? answer.promptTokens;
      answer.cachedTokens = usage?.prompt_tokens_details?.cached_tokens ?? answer.cachedTokens;
      const text = choices?.[0]?.text ?? choices?.[0]?.delta?.content;
      if (!text) return;
      answer.text += text;
      answer.lastAt = performance.now();
      if (answer.firstAt === 0) onFirst?.();
      answer.firstAt ||= answer.lastAt;
    },
  });
  const headers = { "content-type": "application/json" };
  const response = await request(`${url}/v1/${path}`, {
    method: "POST",
    headers,
    body,
    headersTimeout: 0,
    bodyTimeout: 0,
  });
  if (response.statusCode !== 200) throw new Error(`${url}: ${await response.body.text()}`);
  const decoder = new TextDecoder();
  for await (const chunk of response.body) parser.feed(decoder.decode(chunk, { stream: true }));
  if (answer.tokens === 0) throw new Error(`${url} did not finish its answer`);
  return answer;
}
