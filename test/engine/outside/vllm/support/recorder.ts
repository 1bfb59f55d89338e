import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { Subscriber } from "zeromq";

export const FIXTURE = "test/fixtures/vllm/traffic.json";

/** One call to vLLM, and the ZeroMQ messages that followed it, each as its frames in base64. */
export interface Exchange {
  path: string;
  body?: unknown;
  status: number;
  reply: string;
  messages: string[][];
}

/** Serves `handler` on loopback, with each request's body parsed. */
export async function serveJson(handler, port = 0) {
  const server = createServer(async (request, response) => {
    const body = await text(request);
    await handler(request.url, body ? JSON.parse(body) : undefined, response);
  });
  await once(server.listen(port, "127.0.0.1"), "listening");
  const close = () => {
    server.close();
    server.closeAllConnections();
  };
  return { url: `http://127.0.0.1:${server.address().port}`, close };
}

/** A proxy that notes a server's traffic. Of calls that compute nothing, it keeps the first. */
export async function record(url: string, eventsAddress: string) {
  const exchanges: Exchange[] = [];
  const events = new Subscriber({ linger: 0 });
  events.subscribe();
  events.connect(eventsAddress);
  void (async () => {
    for await (const frames of events) {
      const cause = exchanges.findLast(({ path }) => path === "/v1/completions");
      cause.messages.push(frames.map((frame) => frame.toString("base64")));
    }
  })();
  const proxy = await serveJson(async (path, body, response) => {
    const exchange = { path, body, status: 0, reply: "", messages: [] };
    if (path === "/v1/completions" || !exchanges.some((each) => each.path === path)) exchanges.push(exchange);
    const post = body && { method: "POST", body: JSON.stringify(body) };
    const answer = await fetch(url + path, { headers: { "content-type": "application/json" }, ...post });
    const reply = await answer.text();
    response.writeHead(answer.status).end(reply);
    // Histograms are most of the metrics, and are not read.
    const kept = reply.split("\n").filter((line) => /^vllm:(num_|cache_|kv_cache)/.test(line));
    Object.assign(exchange, { status: answer.status, reply: path === "/metrics" ? kept.join("\n") : reply });
  });
  const close = () => {
    proxy.close();
    events.close();
  };
  return { url: proxy.url, exchanges, close };
}
