import { once } from "node:events";
import { createServer, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";
import { onTestFinished } from "vitest";

export const event = (data: unknown) => `data: ${JSON.stringify(data)}\n\n`;
export const piece = (text: string) => event({ choices: [{ text }] });
export const usage = (prompt: number, output: number, cached?: number) => {
  const details = cached === undefined ? null : { cached_tokens: cached };
  return event({
    choices: [],
    usage: { prompt_tokens: prompt, completion_tokens: output, prompt_tokens_details: details },
  });
};
export const DONE = "data: [DONE]\n\n";

export function startStream(response: ServerResponse, headers = {}) {
  return response.writeHead(200, { "content-type": "text/event-stream", ...headers });
}

export function answer(response: ServerResponse) {
  startStream(response).end(piece("a") + piece("b") + usage(10, 2, 4) + DONE);
}

/** An OpenAI server on loopback that lasts for one test. `script` answers each completion, counted from 0. */
export async function scriptedServer(
  script: (response: ServerResponse, index: number) => unknown = answer,
  { models = ["scripted"], apiKey = "" } = {},
) {
  const received = [];
  const server = createServer(async (request, response) => {
    if (apiKey && request.headers.authorization !== `Bearer ${apiKey}`) {
      response.writeHead(401).end('{"error":{"message":"wrong key"}}');
    } else if (request.method === "POST") {
      const body = await json(request);
      script(response, received.push({ path: request.url, body, port: request.socket.remotePort }) - 1);
    } else if (request.url.endsWith("/v1/models") && models.length > 0) {
      response.end(JSON.stringify({ data: models.map((id) => ({ id })) }));
    } else response.writeHead(404).end("no such route");
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const close = () => new Promise<void>((resolve) => server.close(() => resolve()).closeAllConnections());
  onTestFinished(close);
  return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`, received, close };
}
