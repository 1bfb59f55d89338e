import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import fc from "fast-check";
import { afterEach, expect, onTestFinished, test, vi } from "vitest";
import { consulAccess } from "../../src/discovery/consul/consul-access.js";
import { IntentionCache } from "../../src/security/intention-cache.js";
import { spiffeIdOf } from "../../src/security/spiffe-id.js";

afterEach(() => vi.unstubAllEnvs());

test("a SPIFFE URI gives its service, within a realm that spans datacenters but not namespaces", () => {
  const realmOf = (path) => spiffeIdOf(`URI:spiffe://a.consul/${path}/svc/web`).realm;
  expect(realmOf("ns/default/dc/dc1")).toBe(realmOf("ns/default/dc/dc2"));
  expect(realmOf("ns/default/dc/dc1")).not.toBe(realmOf("ns/other/dc/dc1"));
  const name = fc.stringMatching(/^[a-z\d-]{1,20}$/);
  fc.assert(
    fc.property(name, name, (domain, service) => {
      const uri = `spiffe://${domain}/svc/${service}`;
      expect(spiffeIdOf(`DNS:a.test, URI:${uri}`)).toEqual({ uri, realm: `spiffe://${domain}`, service });
    }),
  );
});

test.each([
  undefined,
  "DNS:spiffe://a/svc/web",
  "URI:https://a/svc/web",
  "URI:spiffe://a/svc/web/more",
  "URI:spiffe://a/svc/web, URI:spiffe://a/svc/db",
  'DNS:"a\\u002c URI:spiffe://a/svc/web"',
])("%s names no service", (altNames) => {
  expect(spiffeIdOf(altNames)).toBeUndefined();
});

test("the intention cache asks once for a pair, and follows at most 256", async () => {
  const cache = new IntentionCache();
  const ask = vi.fn(async () => true);
  await Promise.all([cache.get("a", ask), cache.get("a", ask)]);
  expect(ask).toHaveBeenCalledTimes(1);
  for (let pair = 0; pair < 1000; pair++) await cache.get(String(pair), ask);
  ask.mockClear();
  await cache.refresh();
  expect(ask).toHaveBeenCalledTimes(256);
});

test("Consul's token file wins over its variable, is read again, and is not shown if it is missing", async () => {
  const folder = mkdtempSync(join(tmpdir(), "stator-token-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const file = join(folder, "token");
  vi.stubEnv("CONSUL_HTTP_TOKEN", "from-the-variable");
  vi.stubEnv("CONSUL_HTTP_TOKEN_FILE", file);
  expect(() => consulAccess("agent:8500", {})).toThrow(
    /^CONSUL_HTTP_TOKEN_FILE must name a file that can be read: ENOENT$/,
  );
  writeFileSync(file, "first\n");
  const { token } = consulAccess("agent:8500", {});
  expect(token()).toBe("first");
  writeFileSync(file, "second\n");
  await expect.poll(token).toBe("second");
});
