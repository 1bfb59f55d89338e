import { once } from "node:events";
import { createServer } from "node:http";
import { connect as connectHttp2, createServer as createHttp2Server } from "node:http2";
import { connect } from "node:net";
import { text } from "node:stream/consumers";
import { setImmediate as nextTurn } from "node:timers/promises";
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { BodyWriter } from "../../src/http/body-writer.js";

async function listen(server): Promise<number> {
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  return server.address().port;
}

/** Each inner list is written in one tick. */
async function send(response, ticks: string[][]): Promise<void> {
  const body = new BodyWriter(response.writeHead(200));
  for (const pieces of ticks) {
    await nextTurn();
    for (const piece of pieces) if (!body.write(piece)) await once(response, "drain");
  }
  body.end(".");
}

function exchange(port: number, requests: string): Promise<string> {
  const socket = connect(port, "127.0.0.1");
  socket.write(requests);
  return text(socket);
}

const TICKS = [["a"], ["é", "😀"], ["b"], []];

test("a client reads every piece in order, whatever their sizes and timing", async () => {
  let current: string[][];
  const port = await listen(createServer((_, response) => send(response, current)));
  const piece = fc.oneof(fc.string({ unit: "binary", minLength: 1 }), fc.constantFrom("\r\n", "中".repeat(9000)));
  const check = async (ticks: string[][]) => {
    current = ticks;
    const body = await (await fetch(`http://127.0.0.1:${port}`)).arrayBuffer();
    expect(Buffer.from(body).toString()).toBe(`${ticks.flat().join("")}.`);
  };
  await fc.assert(fc.asyncProperty(fc.array(fc.array(piece, { maxLength: 4 })), check), { numRuns: 100 });
});

test("pipelined responses stay apart, and the pieces of one tick share a chunk", async () => {
  const port = await listen(createServer((_, response) => send(response, TICKS)));
  const request = "GET / HTTP/1.1\r\nhost: a\r\n";
  const wire = await exchange(port, `${request}\r\n${request}connection: close\r\n\r\n`);
  const [, first, second] = wire.split(/HTTP\/1\.1 200.*?\r\n\r\n/s);
  expect(first).toBe("1\r\na\r\n6\r\né😀\r\n1\r\nb\r\n1\r\n.\r\n0\r\n\r\n");
  expect(second!.replace(/\d\r\n|\r\n/g, "")).toBe("aé😀b.");
});

test("HTTP/1.0 and HTTP/2 get no chunk frames", async () => {
  const port = await listen(createServer((_, response) => send(response, TICKS)));
  expect((await exchange(port, "GET / HTTP/1.0\r\n\r\n")).split("\r\n\r\n")[1]).toBe("aé😀b.");
  const http2Port = await listen(createHttp2Server((_, response) => send(response, TICKS)));
  const session = connectHttp2(`http://127.0.0.1:${http2Port}`);
  onTestFinished(() => session.destroy());
  expect(await text(session.request())).toBe("aé😀b.");
});

test("a client that stops reading holds the writer up, and later gets the rest", async () => {
  const ticks = Array.from({ length: 4000 }, (_, index) => [`${index}`.padEnd(8000)]);
  const server = createServer((_, response) => send(response, ticks));
  const arrival = once(server, "request");
  const reply = await fetch(`http://127.0.0.1:${await listen(server)}`);
  const [, response] = await arrival;
  await expect.poll(() => response.writableNeedDrain).toBe(true);
  expect(response.writableLength).toBeLessThan(128 * 1024);
  expect((await reply.text()) === `${ticks.flat().join("")}.`).toBe(true);
});
