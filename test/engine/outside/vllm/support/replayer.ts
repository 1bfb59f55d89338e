import { isDeepStrictEqual } from "node:util";
import { Router, XPublisher } from "zeromq";
import { type Exchange, serveJson } from "./recorder.js";

/** vLLM's two event sockets. */
export class EventSockets {
  /** What a replay can give, by sequence number. */
  history: Uint8Array[] = [];
  /** Later versions put the topic in a replay. */
  replaysTopic = true;
  /** Resolves once what is published has someone to reach. */
  subscribed: Promise<unknown>;
  readonly #publisher = new XPublisher({ linger: 0, sendTimeout: 0 });
  readonly #router = new Router({ linger: 0, sendTimeout: 0 });

  async open() {
    await Promise.all([this.#publisher, this.#router].map((socket) => socket.bind("tcp://127.0.0.1:*")));
    this.subscribed = this.#publisher.receive().catch(() => {});
    void this.#serveReplays();
    return { events: this.#publisher.lastEndpoint, replay: this.#router.lastEndpoint };
  }

  async publish(payload: Uint8Array) {
    await this.#publisher.send(["", numbered(this.history.push(payload) - 1), payload]);
  }

  close() {
    this.#publisher.close();
    this.#router.close();
  }

  async #serveReplays() {
    for await (const [client, , from] of this.#router) {
      const send = (sequence, payload) =>
        this.#router.send([client, "", ...(this.replaysTopic ? [""] : []), numbered(sequence), payload]);
      for (const [sequence, payload] of this.history.entries())
        if (payload && sequence >= from.readBigInt64BE()) await send(sequence, payload);
      await send(-1, "");
    }
  }
}

/** An event of a streamed answer, for an override to send. */
export const chunk = (tokens: number[], reason = null) =>
  `data: ${JSON.stringify({ choices: [{ token_ids: tokens, finish_reason: reason }] })}\n\n`;

const numbered = (sequence: number) => Buffer.from(BigInt64Array.of(BigInt(sequence)).buffer).reverse();

/**
 * Stands in for a vLLM whose traffic was recorded. It answers only the very requests that the real one did, and
 * publishes the events that followed them. `overrides` answer in its place, by path.
 */
export async function replay(exchanges: Exchange[], port = 0) {
  const sockets = new EventSockets();
  const source = await sockets.open();
  const unused = new Set(exchanges);
  const overrides = {};
  const publish = async ({ messages }: Exchange) => {
    for (const frames of messages) await sockets.publish(Buffer.from(frames[2], "base64"));
  };
  const server = await serveJson(async (path, body, response) => {
    if (overrides[path]) return overrides[path](response, body);
    const exchange = [...unused].find((each) => each.path === path && isDeepStrictEqual(each.body, body));
    if (!exchange) return response.writeHead(400).end(`{"message": "not recorded; run live.ts --record"}`);
    if (path === "/v1/completions") unused.delete(exchange);
    await publish(exchange);
    const portOf = (address) => address.split(":").at(-1);
    const reply = exchange.reply
      .replace(/(?<="endpoint":"tcp:\/\/\*:)\d+/, portOf(source.events))
      .replace(/(?<="replay_endpoint":"tcp:\/\/\*:)\d+/, portOf(source.replay));
    response.writeHead(exchange.status).end(reply);
  }, port);
  const close = () => {
    server.close();
    sockets.close();
  };
  return { url: server.url, events: source.events, overrides, publish, close };
}
