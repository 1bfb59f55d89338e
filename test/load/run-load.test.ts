import { describe, expect, test } from "vitest";
import { mooncakeWorkload, multiTurnWorkload, runLoad, sharedPrefixWorkload } from "../../src/load/index.js";
import { answer, DONE, piece, scriptedServer, startStream, usage } from "./support/scripted-server.js";

const small = (requests: number, options = {}) =>
  sharedPrefixWorkload({ requests, prefixLength: 4, suffixLength: 2, outputLength: 2, ...options });

describe("requests", () => {
  test("ask for a stream with usage and a fixed length, from the model that is listed", async () => {
    const server = await scriptedServer(answer, { apiKey: "secret" });
    const report = await runLoad(small(1), { urls: [server.url], apiKey: "secret" });
    await runLoad(small(1, { prompt: "chat" }), { urls: [server.url], apiKey: "secret", ignoreEos: false });
    const common = {
      model: "scripted",
      max_tokens: 2,
      temperature: 0,
      stream: true,
      stream_options: { include_usage: true },
    };
    expect(server.received.map(({ path, body }) => [path, body])).toEqual([
      ["/v1/completions", { ...common, prompt: Array(6).fill(expect.any(Number)), ignore_eos: true }],
      ["/v1/chat/completions", { ...common, messages: [{ role: "user", content: expect.any(String) }] }],
    ]);
    expect(report).toMatchObject({ cacheHitRate: 0.4, simulated: false, interrupted: false, workers: [] });
    expect(JSON.stringify(report)).not.toContain("secret");
  });

  test.each([
    ["/v1/", "/v1/completions"],
    ["/v1/chat/completions", "/v1/completions"],
    ["/proxy", "/proxy/v1/completions"],
  ])("to a URL ending in %s go to %s", async (given, path) => {
    const server = await scriptedServer();
    await runLoad(small(1), { urls: [server.url.replace("http://", "") + given] });
    expect(server.received).toMatchObject([{ path }]);
  });

  test("go to several URLs in turn, on connections that are kept", async () => {
    const servers = [await scriptedServer(), await scriptedServer()];
    await runLoad(small(20), { urls: servers.map(({ url }) => url), concurrency: 1 });
    expect(servers.map(({ received }) => received.length)).toEqual([10, 10]);
    expect(new Set(servers[0].received.map(({ port }) => port)).size).toBeLessThanOrEqual(2);
  });
});

describe("answers", () => {
  test("may come a byte at a time, with CRLF, comments and no usage, on a stream that is left open", async () => {
    const body = `: hello\n\n${piece("é")}${piece("😀")}${piece("c")}${DONE}`.replaceAll("\n", "\r\n");
    const server = await scriptedServer(async (response) => {
      startStream(response);
      for (const byte of Buffer.from(body)) await new Promise((sent) => response.write(Buffer.of(byte), sent));
    });
    const report = await runLoad(multiTurnWorkload({ conversations: 1, turns: 2 }), { urls: [server.url] });
    expect(server.received[1].body.messages[2]).toEqual({ role: "assistant", content: "é😀c" });
    expect(report).toMatchObject({
      requests: { succeeded: 2, estimated: 2 },
      tokens: { prompt: 544 + 579, output: 6, cached: null },
      interTokenLatency: { count: 4 },
    });
  });

  test("that fail are counted by kind, and the run goes on", async () => {
    const scripts = [
      (response) => response.writeHead(429).end('{"error":{"message":"busy"}}'),
      (response) => response.writeHead(429).end(),
      (response) => response.writeHead(502).end("Bad Gateway\n"),
      (response) => startStream(response).end(piece("a")),
      (response) => startStream(response).write(piece("a"), () => response.destroy()),
      (response) => startStream(response).write('data: {"error":"no memory"}\n\n'),
      (response) => response.writeHead(200, { "content-type": "application/json" }).end("{}"),
      (response) => startStream(response).end(piece("a") + usage(6, 1) + DONE),
    ];
    const server = await scriptedServer((response, index) => scripts[index](response));
    const report = await runLoad(small(scripts.length), { urls: [server.url], concurrency: 1 });
    expect(report.requests).toMatchObject({ succeeded: 1, failed: 7, short: 1 });
    expect(report.errors).toMatchObject([
      { kind: "HTTP 429", count: 2, example: "busy" },
      { kind: "HTTP 502", example: "Bad Gateway" },
      { kind: "cut short" },
      { kind: "connection" },
      { kind: "error event", example: "no memory" },
      { kind: "bad response", example: 'the body must be an event stream, got "{}"' },
    ]);
  });

  test("time out, before or after their first token, and end their conversations", async () => {
    const server = await scriptedServer((response, index) => index === 0 && startStream(response).write(piece("a")));
    const report = await runLoad(multiTurnWorkload({ conversations: 2, turns: 3 }), {
      urls: [server.url],
      timeoutMs: 100,
    });
    expect(report).toMatchObject({
      interrupted: false,
      requests: { skipped: 4 },
      errors: [{ kind: "timeout", count: 2 }],
    });
  });
});

describe("pacing", () => {
  /** Answers only when `size` requests are open together. */
  async function batchingServer(size: number) {
    const held = [];
    return scriptedServer((response) => held.push(response) === size && held.splice(0).map(answer));
  }

  test("a closed loop keeps exactly its concurrency open", async () => {
    const samples = [];
    const { url } = await batchingServer(3);
    await runLoad(small(12), { urls: [url], concurrency: 3, onSample: (sample) => samples.push(sample) });
    const openAt = (time: number) => samples.filter(({ sentAt, endedAt }) => sentAt <= time && time < endedAt).length;
    expect(Math.max(...samples.map(({ sentAt }) => openAt(sentAt)))).toBe(3);
  });

  test("an open loop waits for no answer", async () => {
    const { url } = await batchingServer(20);
    const report = await runLoad(small(20), { urls: [url], rate: 1000 });
    expect(report).toMatchObject({ load: { loop: "poisson", rate: 1000 }, requests: { succeeded: 20 } });
  });

  test("latency counts from the timetable, however late a request is sent", async () => {
    const records = [0, 0, 30].map((timestampMs) => ({ timestampMs, inputLength: 4, outputLength: 2, hashIds: [1] }));
    const samples = [];
    const { url } = await batchingServer(3);
    await runLoad(mooncakeWorkload({ blockSize: 4, records }), { urls: [url], onSample: (one) => samples.push(one) });
    const due = samples.map(({ dueAt }) => dueAt).sort((a, b) => a - b);
    expect(due.map((time) => time - due[0])).toEqual([0, 0, expect.closeTo(30)]);
    expect(samples.filter(({ sentAt, dueAt }) => sentAt < dueAt)).toEqual([]);
  });

  test("the warm-up counts in the progress and not in the figures", async () => {
    const server = await scriptedServer((response, index) =>
      index < 2 ? response.writeHead(503).end() : answer(response),
    );
    const done = [];
    const onProgress = (progress) => done.push(`${progress.done}/${progress.total}`);
    const report = await runLoad(small(4), { urls: [server.url], concurrency: 1, warmup: 2, onProgress });
    expect(report.requests).toMatchObject({ succeeded: 2, failed: 0 });
    expect(done).toEqual(["1/4", "2/4", "3/4", "4/4"]);
  });

  test("an abort gives the report so far, without waiting for answers or arrivals", async () => {
    const stop = new AbortController();
    const { url } = await scriptedServer(() => stop.abort());
    const report = await runLoad(small(50), { urls: [url], rate: 0.001, signal: stop.signal });
    expect(report).toMatchObject({ interrupted: true, requests: { succeeded: 0, failed: 0 } });
  });

  test("a fault in a caller's listener ends the run with that fault", async () => {
    const { url } = await scriptedServer();
    const onSample = () => {
      throw new Error("listener failed");
    };
    await expect(runLoad(small(50), { urls: [url], onSample })).rejects.toThrow("listener failed");
  });
});

describe("before any load", () => {
  test.each([
    [{ concurrency: 0 }, "concurrency must be at least 1, got 0"],
    [{ concurrency: 2, rate: 5 }, "concurrency must be left out if there is a rate, got 2"],
    [{ warmup: 4 }, "warmup must be less than the workload's 4 requests, got 4"],
    [{ urls: ["grpc://127.0.0.1"] }, 'url must be an http or https URL, or grpc://HOST:PORT, got "grpc://127.0.0.1"'],
  ])("%j is refused", async (options, message) => {
    const { url } = await scriptedServer();
    await expect(runLoad(small(4), { urls: [url], ...options })).rejects.toThrow(message);
  });

  test("a secret in a URL is refused and not repeated", async () => {
    const { url } = await scriptedServer();
    const error = await runLoad(small(1), { urls: [url.replace("//", "//me:hunter2@")] }).catch(String);
    expect(error).toContain("url must have no user, password or query");
    expect(error).not.toContain("hunter2");
  });

  test("the model must be named if the server lists several, or has no list", async () => {
    const [several, none] = [
      await scriptedServer(answer, { models: ["a", "b"] }),
      await scriptedServer(answer, { models: [] }),
    ];
    await expect(runLoad(small(1), { urls: [several.url] })).rejects.toThrow('lists 2 models, ["a","b"]: name the');
    await expect(runLoad(small(1), { urls: [none.url] })).rejects.toThrow('/v1/models: HTTP 404 "no such route"');
    expect((await runLoad(small(2), { urls: [several.url, none.url], model: "b" })).requests.succeeded).toBe(2);
  });

  test("a wrong key or a closed port is one error", async () => {
    const { url, close } = await scriptedServer(answer, { apiKey: "secret" });
    await expect(runLoad(small(1), { urls: [url], model: "m" })).rejects.toThrow('HTTP 401 "wrong key"');
    await close();
    await expect(runLoad(small(1), { urls: [url], model: "m" })).rejects.toThrow("ECONNREFUSED");
    await expect(runLoad(small(1), { urls: [url.replace("http", "grpc")] })).rejects.toThrow("cannot reach grpc://");
  });

  test("conversations in token ids need gRPC", async () => {
    const { url } = await scriptedServer();
    await expect(runLoad(multiTurnWorkload({ prompt: "tokens" }), { urls: [url] })).rejects.toThrow("must be grpc://");
  });
});
