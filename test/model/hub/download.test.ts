import { mkdir, readdir, readFile, stat, writeFile } from "node:fs/promises";
import type { ServerResponse } from "node:http";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import type { Progress } from "../../../src/common/progress.js";
import { Code } from "../../../src/common/stator-error.js";
import { MAX_FAILURES_IN_A_ROW } from "../../../src/model/hub/retry.js";
import { runScript, type Script } from "../../common/support/run-script.js";
import { FILES, hangUp, MODEL, MockHub, sha256, stallAfter, status, WEIGHTS } from "./support/mock-hub.js";

const partialPath = (hub: MockHub): string => join(hub.repo, "blobs", `${sha256(WEIGHTS)}.stator.incomplete`);
const partialSize = async (hub: MockHub): Promise<number> => (await stat(partialPath(hub))).size;
const ranges = (hub: MockHub): unknown[] => hub.weightRequests.map((request) => request.range);
const openElsewhere = (hub: MockHub): Script =>
  runScript(new URL("./support/open-model.ts", import.meta.url), [MODEL], hub.env);

async function expectIntactWeights(hub: MockHub, env: NodeJS.ProcessEnv = {}): Promise<void> {
  const { directory } = await hub.open({ env });
  expect(sha256(await readFile(join(directory, "model.safetensors")))).toBe(sha256(WEIGHTS));
  expect(await readdir(join(hub.repo, "blobs"))).toHaveLength(Object.keys(FILES).length);
}

async function hubWithPartial(content: Buffer): Promise<MockHub> {
  const hub = await MockHub.start();
  await mkdir(dirname(partialPath(hub)), { recursive: true });
  await writeFile(partialPath(hub), content);
  return hub;
}

test("progress starts at zero and ends once, at the total; a cached model reports none", async () => {
  const hub = await MockHub.start();
  const reports: Progress[] = [];
  await hub.open({ onProgress: (progress) => reports.push(progress) });
  const done = reports
    .filter(({ task }) => task === "Downloading acme/tiny: model.safetensors")
    .map((report) => report.done);
  expect(done[0]).toBe(0);
  expect(done.indexOf(WEIGHTS.length)).toBe(done.length - 1);

  reports.length = 0;
  await hub.open({ onProgress: (progress) => reports.push(progress) });
  expect(reports).toEqual([]);
});

test("a broken connection resumes where it stopped", async () => {
  const hub = await MockHub.start();
  hub.failWeights(async (response) => {
    stallAfter(5000)(response);
    await expect.poll(() => partialSize(hub)).toBe(5000);
    hangUp(response);
  }, status(503));
  await expectIntactWeights(hub);
  expect(ranges(hub)).toEqual([undefined, "bytes=5000-", "bytes=5000-"]);
});

test("a stalled download times out and resumes", async () => {
  const hub = await MockHub.start();
  hub.failWeights(stallAfter(5000));
  await expectIntactWeights(hub, { HF_HUB_DOWNLOAD_TIMEOUT: "0.5" });
  expect(ranges(hub).at(-1)).toBe("bytes=5000-");
});

test("a body that ends early without an error is resumed", async () => {
  const hub = await MockHub.start();
  hub.failWeights((response) => response.end(WEIGHTS.subarray(0, 5000)));
  await expectIntactWeights(hub);
  expect(ranges(hub)).toEqual([undefined, "bytes=5000-"]);
});

test.each([
  ["ignores the range", (response: ServerResponse) => response.end(WEIGHTS)],
  ["refuses the range", status(416)],
  ["answers another range", status(206, { "content-range": "bytes 7-8/9" })],
])("starts over when the server %s", async (_, fault) => {
  const hub = await hubWithPartial(WEIGHTS.subarray(0, 5000));
  hub.failWeights(fault);
  await expectIntactWeights(hub);
});

test.each([
  ["damaged", Buffer.alloc(5000), ["bytes=5000-", undefined]],
  ["too long", Buffer.concat([WEIGHTS, WEIGHTS]), [undefined]],
  ["whole", WEIGHTS, []],
])("recovers from a leftover that is %s", async (_, leftover, expectedRanges) => {
  const hub = await hubWithPartial(leftover);
  await expectIntactWeights(hub);
  expect(ranges(hub)).toEqual(expectedRanges);
});

test.each([
  ["model.safetensors", Buffer.alloc(WEIGHTS.length)],
  ["model.safetensors", Buffer.concat([WEIGHTS, WEIGHTS])],
  ["config.json", Buffer.alloc(FILES["config.json"].length)],
])("wrong bytes for %s never enter the cache", async (name, content) => {
  const hub = await MockHub.start();
  hub.intercept = (request) =>
    request.method === "GET" && request.name === name ? (response) => response.end(content) : undefined;
  await expect(hub.open()).rejects.toMatchObject({
    code: Code.DataLoss,
    message: expect.stringContaining(`${name} of the model ${MODEL}`),
  });
  expect(await readdir(join(hub.repo, "snapshots", hub.main))).not.toContain(name);
  hub.intercept = () => undefined;
  await expectIntactWeights(hub);
});

test("gives up on a download that keeps failing", async () => {
  const hub = await MockHub.start();
  hub.intercept = (request) => (request.server === "store" ? status(503) : undefined);
  await expect(hub.open()).rejects.toThrow(`Cannot download the model ${MODEL} from ${hub.url}: HTTP 503`);
  expect(hub.weightRequests).toHaveLength(MAX_FAILURES_IN_A_ROW);
});

test("processes share one download, and one takes over when the downloader is killed", async () => {
  const hub = await MockHub.start();
  hub.failWeights(stallAfter(5000));
  const downloader = openElsewhere(hub);
  await expect.poll(() => partialSize(hub)).toBe(5000);
  const waiters = [openElsewhere(hub), openElsewhere(hub)];
  for (const waiter of waiters) await expect.poll(waiter.output).toContain('"done":5000');

  downloader.child.kill("SIGKILL");
  expect(await Promise.all(waiters.map((waiter) => waiter.exitCode))).toEqual([0, 0]);
  expect(ranges(hub)).toEqual([undefined, "bytes=5000-"]);
  await expectIntactWeights(hub, { HF_HUB_OFFLINE: "1" });
});

test("callers that start together fetch each file once", async () => {
  const hub = await MockHub.start();
  await Promise.all([hub.open(), hub.open(), hub.open(), hub.open()]);
  expect(hub.weightRequests).toHaveLength(1);
  await expectIntactWeights(hub, { HF_HUB_OFFLINE: "1" });
});
