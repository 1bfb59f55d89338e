import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Code } from "../../../src/common/stator-error.js";
import { MODEL, MockHub, neverAnswer, status } from "./support/mock-hub.js";

test.each([
  [401, "GatedRepo", "", Code.PermissionDenied, /acme\/tiny is gated\. Ask for access at http.*set HF_TOKEN/],
  [403, "GatedRepo", "hf_x", Code.PermissionDenied, /acme\/tiny is gated.*check that your token/],
  [401, "RepoNotFound", "", Code.NotFound, /acme\/tiny .*not found.*if it is private, set HF_TOKEN/],
  [404, "RepoNotFound", "hf_x", Code.NotFound, /acme\/tiny .*not found.*if it is private, check that your token/],
  [401, "", "", Code.NotFound, /acme\/tiny .*not found.*if it is private, set HF_TOKEN/],
  [401, "", "hf_x", Code.Unauthenticated, /refused the model acme\/tiny \(HTTP 401\).*check that your token/],
  [403, "", "", Code.PermissionDenied, /refused the model acme\/tiny \(HTTP 403\).*proxy or a mirror/],
  [400, "", "", Code.Unavailable, /refused the model acme\/tiny \(HTTP 400\).*HF_ENDPOINT/],
  [200, "", "", Code.Unavailable, /acme\/tiny.*gave nothing as the commit.*login page/],
])("explains HTTP %i %s with token '%s', without retrying", async (httpStatus, reason, token, code, message) => {
  const hub = await MockHub.start();
  hub.intercept = () => status(httpStatus, reason ? { "x-error-code": reason } : {});
  await expect(hub.open({ env: { HF_TOKEN: token } })).rejects.toMatchObject({
    name: "StatorError",
    code,
    message: expect.stringMatching(message),
  });
  expect(hub.requests).toHaveLength(1);
});

test.each(["v9", "0".repeat(40)])("names the unknown revision %s", async (revision) => {
  const hub = await MockHub.start();
  await expect(hub.open({ revision })).rejects.toThrow(`${MODEL} has no revision "${revision}"`);
});

test("a lookup outlasts a rate limit", async () => {
  const hub = await MockHub.start();
  hub.intercept = () => (hub.requests.length < 3 ? status(429, { "retry-after": "0" }) : undefined);
  expect((await hub.open()).commit).toBe(hub.main);
});

test("a hub that never answers is an error when nothing is cached", async () => {
  const hub = await MockHub.start();
  hub.intercept = () => neverAnswer;
  await expect(hub.open({ env: { HF_HUB_ETAG_TIMEOUT: "0.05" } })).rejects.toMatchObject({
    code: Code.Unavailable,
    message: expect.stringContaining(`${MODEL} from ${hub.url}: no answer in 0.05 s`),
  });
});

test.each([
  ["commit", { "x-repo-commit": "../../escaped" }],
  ["etag", { etag: '"../../escaped"' }],
  ["size", { "x-linked-size": "-1" }],
])("rejects a malformed %s and writes nothing", async (what, override) => {
  const hub = await MockHub.start();
  hub.intercept = () => status(200, { "x-repo-commit": hub.main, etag: '"a"', "content-length": 1, ...override });
  await expect(hub.open()).rejects.toThrow(new RegExp(`${MODEL}.* as the ${what}`));
  expect(await readdir(hub.home)).toEqual([]);
});

test("accepts a mirror's own weak etag", async () => {
  const hub = await MockHub.start();
  hub.intercept = ({ name }) =>
    name === "tokenizer.json"
      ? (response) => response.writeHead(200, { etag: 'W/"5f-2"', "content-length": 2 }).end("{}")
      : undefined;
  expect(await readFile(join((await hub.open()).directory, "tokenizer.json"), "utf8")).toBe("{}");
});

test("a download says that it waits for a rate limit, and outlasts more of them than of other failures", async () => {
  const hub = await MockHub.start();
  hub.failWeights(...Array(5).fill(status(429)));
  const notices = [];
  await hub.open({ onProgress: ({ notice }) => notice && notices.push(notice) });
  expect(notices).toEqual(Array(5).fill(`${hub.url} is limiting requests (HTTP 429). Waiting 1 s to try again.`));
});

test("a rate limit that is too long to wait for is not blamed on the network", async () => {
  const hub = await MockHub.start();
  hub.intercept = () => status(429, { ratelimit: '"resolvers";r=0;t=3599' });
  await expect(hub.open({ onProgress() {} })).rejects.toThrow(
    `${hub.url} is limiting requests (HTTP 429). Try again in 3600 s, or set HF_TOKEN`,
  );
});
