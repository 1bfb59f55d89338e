import type { RequestListener } from "node:http";
import { inspect } from "node:util";
import { brotliCompressSync, gzipSync } from "node:zlib";
import { afterEach, describe, expect, it, vi } from "vitest";
import { Code } from "../../../src/common/stator-error.js";
import { download } from "../../../src/multimodal/fetch/download.js";
import { fetchMedia } from "../../../src/multimodal/fetch/fetch-media.js";
import type { FetchPolicy } from "../../../src/multimodal/fetch/fetch-policy.js";
import { serve } from "./local-server.js";

// Every name resolves to loopback, so even a broken guard could reach only these tests' own servers.
const POLICY: FetchPolicy = {
  maxBytes: 1000,
  maxRedirects: 2,
  timeoutMs: 30_000,
  allowPrivate: true,
  resolve: async () => ["127.0.0.1"],
};
const never = new AbortController().signal;

const fetchText = async (url: string, policy: Partial<FetchPolicy> = {}, signal = never) =>
  Buffer.from(await fetchMedia(url, { ...POLICY, ...policy }, signal)).toString();
const refused = (words: string) => ({ code: Code.InvalidArgument, message: expect.stringContaining(words) });
const hello: RequestListener = (_, response) => response.end("hello");
const redirectTo =
  (location: string): RequestListener =>
  (_, response) =>
    response.writeHead(302, { location }).end();

afterEach(() => vi.unstubAllEnvs());

describe("fetchMedia", () => {
  it("reads a data: URL", async () => {
    expect(await fetchText("data:;base64,aGk=")).toBe("hi");
  });

  it.each(["", "cat.png", "http://", "ftp://127.0.0.1/cat.png"])("refuses the URL %j", async (url) => {
    await expect(fetchText(url)).rejects.toMatchObject(refused("A media URL must be"));
  });

  it("keeps a URL's letter case, and fetches it anew each time", async () => {
    let version = 0;
    const { url } = await serve((request, response) => response.end(`${request.url} ${++version}`));
    expect(await fetchText(`${url}/a?b`)).toBe("/a?b 1");
    expect(await fetchText(`${url}/A?B`)).toBe("/A?B 2");
    expect(await fetchText(`${url}/a?b`)).toBe("/a?b 3");
  });

  it("ignores proxy variables", async () => {
    const [proxy, origin] = [await serve(hello), await serve(hello)];
    for (const name of ["http_proxy", "HTTP_PROXY"]) vi.stubEnv(name, proxy.url);
    for (const name of ["no_proxy", "NO_PROXY"]) vi.stubEnv(name, "");
    expect(await fetchText(`http://media.test:${origin.port}`)).toBe("hello");
    expect(proxy.connections.made).toBe(0);
  });

  it("says so when a name has no address", async () => {
    await expect(fetchText("http://media.test", { resolve: async () => [] })).rejects.toMatchObject(
      refused("media.test (ENOTFOUND)"),
    );
  });

  it.each<[string, RequestListener]>([
    ["status 404", (_, response) => response.writeHead(404, "secret").end("secret")],
    ["Could not fetch", (request) => request.socket.end("secret\r\n\r\n")],
    ["Could not fetch", (request) => request.socket.end("HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\nsecret")],
    ["Could not fetch", (_, response) => response.setHeader("content-encoding", "gzip").end("secret")],
  ])("reports a bad answer as %j, and quotes neither it nor the URL's secrets", async (words, handler) => {
    const { port } = await serve(handler);
    const error = await fetchText(`http://secret:secret@media.test:${port}/secret?secret`).catch((caught) => caught);
    expect(error).toMatchObject(refused(words));
    expect(inspect(error, { depth: null })).not.toContain("secret");
  });
});

describe("the byte limit", () => {
  it("admits a file of exactly the limit, once decompressed", async () => {
    const text = "x".repeat(1000);
    const { url } = await serve((_, response) => response.setHeader("content-encoding", "gzip").end(gzipSync(text)));
    expect(await fetchText(url)).toBe(text);
  });

  const bomb = Buffer.alloc(200_000);
  it.each<[string, RequestListener]>([
    ["a stated length", (_, response) => response.writeHead(200, { "content-length": 1001 }).flushHeaders()],
    ["a body with no end", (_, response) => response.write(Buffer.alloc(1001))],
    ["gzip", (_, response) => response.setHeader("content-encoding", "gzip").end(gzipSync(bomb))],
    ["Brotli", (_, response) => response.setHeader("content-encoding", "br").end(brotliCompressSync(bomb))],
  ])("holds against %s, and hangs up", async (_, handler) => {
    const { url, connections } = await serve(handler);
    await expect(fetchText(url)).rejects.toMatchObject(refused("1000 bytes, which --media-max-bytes"));
    await expect.poll(() => connections.open).toBe(0);
  });
});

describe("the time limit", () => {
  const tooSlow = refused("0.1 s, which --media-timeout");
  const drip: RequestListener = (_, response) => {
    const timer = setInterval(() => response.write("x"), 10);
    response.on("close", () => clearInterval(timer));
  };

  it.each([
    ["silence", () => {}],
    ["a slow drip", drip],
  ])("ends %s", async (_, handler) => {
    const { url, connections } = await serve(handler);
    await expect(fetchText(url, { timeoutMs: 100 })).rejects.toMatchObject(tooSlow);
    await expect.poll(() => connections.open).toBe(0);
  });

  it("ends a look-up that never answers", async () => {
    const resolve = () => new Promise<string[]>(() => {});
    await expect(fetchText("http://media.test", { timeoutMs: 100, resolve })).rejects.toMatchObject(tooSlow);
  });

  it("gives way to the caller's abort", async () => {
    const caller = new AbortController();
    const reason = new Error("cancelled");
    const { url, connections } = await serve(() => caller.abort(reason));
    await expect(fetchText(url, {}, caller.signal)).rejects.toBe(reason);
    await expect.poll(() => connections.open).toBe(0);
  });
});

describe("redirects", () => {
  it("are followed up to the limit", async () => {
    const { url } = await serve((request, response) => {
      const left = Number(request.url?.slice(1));
      (left > 0 ? redirectTo(`/${left - 1}`) : hello)(request, response);
    });
    expect(await fetchText(`${url}/2`)).toBe("hello");
    await expect(fetchText(`${url}/3`)).rejects.toMatchObject(refused("limit of 2 times"));
  });

  it.each([import.meta.url, "data:,hello", "http://"])("may not leave http(s) (%#)", async (location) => {
    const { url } = await serve(redirectTo(location));
    await expect(fetchText(url, { fileRoot: import.meta.dirname })).rejects.toMatchObject(refused("other than"));
  });

  it("do not carry credentials to another host", async () => {
    const second = await serve((request, response) => response.end(request.headers.authorization ?? "anonymous"));
    const first = await serve((request, response) => {
      if (request.headers.authorization === `Basic ${btoa("me:p@ss")}`) redirectTo(second.url)(request, response);
      else response.writeHead(401).end();
    });
    expect(await fetchText(`http://me:p%40ss@media.test:${first.port}`)).toBe("anonymous");
  });
});

describe("the address guard", () => {
  const notPublic = refused("--allow-private-media");

  it.each(["media.test", "127.0.0.1", "2130706433", "0x7f.1", "0177.0.0.1", "[::1]", "[::ffff:127.0.0.1]"])(
    "makes no connection to %s",
    async (host) => {
      const { port, connections } = await serve(hello);
      for (const scheme of ["http", "https"]) {
        await expect(fetchText(`${scheme}://${host}:${port}`, { allowPrivate: false })).rejects.toMatchObject(
          notPublic,
        );
      }
      expect(connections.made).toBe(0);
    },
  );

  /** Lets 127.0.0.1 play a public address, and ::1 a private one. */
  const downloadWith = (url: string, resolve: NonNullable<FetchPolicy["resolve"]>) =>
    download(new URL(url), { ...POLICY, resolve }, (address) => address === "127.0.0.1", never);

  it("checks every address of an answer", async () => {
    const { port, connections } = await serve(hello);
    const mixed = async () => ["127.0.0.1", "::1"];
    await expect(downloadWith(`http://media.test:${port}`, mixed)).rejects.toMatchObject(notPublic);
    expect(connections.made).toBe(0);
  });

  it("dials the answer that it checked, with no second look-up", async () => {
    const { port } = await serve(hello);
    const rebinding = vi.fn().mockResolvedValueOnce(["127.0.0.1"]).mockResolvedValue(["::1"]);
    expect(await downloadWith(`http://media.test:${port}`, rebinding)).toHaveLength(5);
    expect(rebinding).toHaveBeenCalledOnce();
  });

  it.each(["inner.test", "[::ffff:127.0.0.1]"])("checks a redirect to %s anew", async (host) => {
    const inner = await serve(hello);
    const outer = await serve(redirectTo(`http://${host}:${inner.port}`));
    await expect(downloadWith(outer.url, async () => ["::ffff:127.0.0.1"])).rejects.toMatchObject(notPublic);
    expect(outer.connections.made).toBeGreaterThan(0);
    expect(inner.connections.made).toBe(0);
  });
});
