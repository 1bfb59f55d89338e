import { readdir, readFile, rm } from "node:fs/promises";
import { join } from "node:path";
import { afterEach, expect, test, vi } from "vitest";
import { Code } from "../../../src/common/stator-error.js";
import { FILES, hangUp, METADATA, MODEL, MockHub, neverAnswer, sha256, status, WEIGHTS } from "./support/mock-hub.js";

const OFFLINE = { env: { HF_HUB_OFFLINE: "1" } };

afterEach(() => {
  vi.useRealTimers();
});

/** Lets the process forget the commit that it resolved, as a new start would. */
function restart(hub: MockHub): void {
  vi.setSystemTime(Date.now() + 3_600_000);
  hub.requests = [];
}

async function warmHub(): Promise<MockHub> {
  const hub = await MockHub.start();
  await hub.open();
  restart(hub);
  return hub;
}

test.each([true, false])("a warm start makes one request (error codes: %s)", async (errorCodes) => {
  const hub = await MockHub.start();
  hub.errorCodes = errorCodes;
  await hub.open();
  restart(hub);
  await hub.open({ weights: false });
  await hub.open({ weights: true });
  expect(hub.requests).toMatchObject([{ method: "HEAD", name: "config.json" }]);
});

test("a cached commit needs no request", async () => {
  const hub = await warmHub();
  expect((await hub.open({ revision: hub.main })).commit).toBe(hub.main);
  expect(hub.requests).toEqual([]);
});

test("follows a branch that moves, without fetching unchanged files again", async () => {
  const hub = await warmHub();
  const commit = hub.push({ ...FILES, "config.json": "{}" });
  const { directory } = await hub.open();
  expect(await readFile(join(directory, "config.json"), "utf8")).toBe("{}");
  expect(hub.weightRequests).toEqual([]);
  expect((await hub.open(OFFLINE)).commit).toBe(commit);
});

test("the config and the weights of one start come from one commit", async () => {
  const hub = await MockHub.start();
  const { commit } = await hub.open({ weights: false });
  hub.push(FILES);
  expect((await hub.open({ weights: true })).commit).toBe(commit);
});

test("opens a revision with slashes in its name, online and offline", async () => {
  const hub = await MockHub.start();
  const commit = hub.push(FILES, "refs/pr/1");
  expect((await hub.open({ revision: "refs/pr/1" })).commit).toBe(commit);
  expect((await hub.open({ revision: "refs/pr/1", ...OFFLINE })).commit).toBe(commit);
});

test.each([
  ["hangs up", hangUp],
  ["never answers", neverAnswer],
  ["is overloaded", status(503)],
  ["refuses the token", status(401)],
  ["is a login page", status(200)],
])("uses the cached copy after one try when the hub %s", async (_, fault) => {
  const hub = await warmHub();
  hub.intercept = () => fault;
  const env = { HF_HUB_ETAG_TIMEOUT: "1500000000" };
  expect((await hub.open({ weights: false, env })).commit).toBe(hub.main);
  expect((await hub.open({ weights: true, env })).commit).toBe(hub.main);
  expect(hub.requests).toHaveLength(1);
});

test("an update that cannot finish leaves the older copy in use", async () => {
  const hub = await warmHub();
  const older = hub.main;
  hub.push({ ...METADATA, "model.safetensors": "newer" });
  hub.intercept = (request) => (request.server === "store" ? hangUp : undefined);
  await hub.open({ weights: false });
  expect((await hub.open({ weights: true })).commit).toBe(older);
  expect((await hub.open(OFFLINE)).commit).toBe(older);
});

test("offline, only a complete copy will do, and nothing is asked of the hub", async () => {
  const hub = await MockHub.start();
  const notCached = { code: Code.FailedPrecondition, message: expect.stringMatching(/HF_HUB_OFFLINE.*acme\/tiny/) };
  await expect(hub.open({ weights: false, ...OFFLINE })).rejects.toMatchObject(notCached);
  await hub.open({ weights: false });
  restart(hub);
  expect((await hub.open({ weights: false, ...OFFLINE })).commit).toBe(hub.main);
  await expect(hub.open({ weights: true, ...OFFLINE })).rejects.toMatchObject(notCached);
  expect(hub.requests).toEqual([]);
});

test("a download that stopped before the chat template does not count as complete", async () => {
  const hub = await MockHub.start();
  hub.intercept = ({ method, name }) => (method === "GET" && name === "chat_template.jinja" ? hangUp : undefined);
  await expect(hub.open({ weights: false, revision: hub.main })).rejects.toThrow("Cannot download");
  await expect(hub.open({ weights: false, revision: hub.main, ...OFFLINE })).rejects.toThrow("no complete copy");
});

test("works offline from a cache that does not record absent files", async () => {
  const hub = await warmHub();
  await rm(join(hub.repo, ".no_exist"), { recursive: true });
  expect((await hub.open(OFFLINE)).commit).toBe(hub.main);
});

test("fetches a blob again that was deleted from under its link", async () => {
  const hub = await warmHub();
  await rm(join(hub.repo, "blobs", sha256(WEIGHTS)));
  const { directory } = await hub.open();
  expect(sha256(await readFile(join(directory, "model.safetensors")))).toBe(sha256(WEIGHTS));
});

test("a mirror that lacks the commit is not taken to say that its files are absent", async () => {
  const hub = await MockHub.start();
  hub.errorCodes = false;
  const revision = "0".repeat(40);
  await expect(hub.open({ revision })).rejects.toThrow(`${MODEL}@${revision} is not a folder here and was not found`);
  expect(await readdir(hub.home)).toEqual([]);
});
