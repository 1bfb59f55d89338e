import type { Duplex } from "node:stream";
import { expect, test } from "vitest";
import { MockHub, stallAfter, status } from "./support/mock-hub.js";
import { startMockProxy } from "./support/mock-proxy.js";

test("the token goes to the hub, through its own redirects, and never to the store", async () => {
  const hub = await MockHub.start();
  await hub.open({ env: { HF_TOKEN: "hf_secret" } });
  const seen = new Set(hub.requests.map(({ server, authorization }) => `${server}: ${authorization}`));
  expect(seen).toEqual(new Set(["hub: Bearer hf_secret", "store: undefined"]));
});

test("a redirect loop ends", async () => {
  const hub = await MockHub.start();
  hub.intercept = () => status(307, { location: "/again" });
  await expect(hub.open()).rejects.toThrow("more than 10 redirects");
});

test("a redirect to another scheme is not followed", async () => {
  const hub = await MockHub.start();
  hub.intercept = () => status(307, { location: "data:,hello" });
  await expect(hub.open()).rejects.toThrow("a redirect from http:// to data://");
});

test("reaches the hub and the store through a proxy, with its password, and still notices a stall", async () => {
  const [hub, proxy] = await Promise.all([MockHub.start(), startMockProxy()]);
  hub.failWeights(stallAfter(5000));
  await hub.open({ env: { HTTP_PROXY: proxy.url.replace("//", "//me:p%40ss@"), HF_HUB_DOWNLOAD_TIMEOUT: "0.5" } });
  expect(new Set(proxy.tunnels.map((tunnel) => tunnel.target)).size).toBe(2);
  expect(proxy.tunnels[0]?.authorization).toBe(`Basic ${btoa("me:p@ss")}`);
});

test("NO_PROXY bypasses the proxy", async () => {
  const [hub, proxy] = await Promise.all([MockHub.start(), startMockProxy()]);
  await hub.open({ env: { HTTP_PROXY: proxy.url, NO_PROXY: "example.org,127.0.0.1" } });
  expect(proxy.tunnels).toEqual([]);
});

test.each([
  ["wants a password", (client: Duplex) => client.end("HTTP/1.1 407 No\r\n\r\n"), "30", /407/],
  ["hangs up", (client: Duplex) => client.end(), "30", /Cannot download/],
  ["never answers", () => undefined, "0.1", /no answer/],
])("an HTTPS_PROXY that %s gives an error after a few tries", async (_, misbehave, timeout, message) => {
  const [hub, proxy] = await Promise.all([MockHub.start(), startMockProxy(misbehave)]);
  const env = { HF_ENDPOINT: hub.url.replace("http", "https"), HTTPS_PROXY: proxy.url, HF_HUB_ETAG_TIMEOUT: timeout };
  await expect(hub.open({ env })).rejects.toThrow(message);
  expect(proxy.tunnels.length).toBeLessThanOrEqual(4);
});
