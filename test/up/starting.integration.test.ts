import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, expect, test } from "vitest";
import { scratchFolder } from "../common/support/scratch-folder.js";
import { MockHub, MODEL as ON_HUB, stallAfter } from "../model/hub/support/mock-hub.js";
import { postJson } from "../support/requests.js";
import { killAll, runStator, StatorProcess } from "../support/stator-process.js";
import { writeTinyChatModel } from "../support/tiny-chat-model.js";

const PORTS = ["--port=0", "--mesh-port=0"];

afterEach(killAll);

/** A mesh file with the quick service `ready`, and `other`. */
async function meshWith(other: object, model: string): Promise<string> {
  const file = join(scratchFolder(), "mesh.yaml");
  const ready = { role: "worker", engine: "sim", model, servedModelName: "ready" };
  writeFileSync(file, JSON.stringify({ services: { ready, other: { role: "worker", ...other } } }));
  return file;
}

async function tinyModel(): Promise<string> {
  const folder = scratchFolder();
  await writeTinyChatModel(folder);
  return folder;
}

test("beside a ready model, one that is still loading gets 503 and is in /health", async () => {
  const folder = await tinyModel();
  const hub = await MockHub.start(
    Object.fromEntries(readdirSync(folder).map((name) => [name, readFileSync(join(folder, name))])),
  );
  hub.failWeights(stallAfter(100));
  const caches = { HF_HUB_CACHE: join(hub.home, "hub"), STATOR_CACHE: scratchFolder() };
  const env = { ...hub.env, ...caches, HF_HUB_OFFLINE: "", HF_HUB_DOWNLOAD_TIMEOUT: "3600" };
  const up = new StatorProcess(["up", "-f", await meshWith({ model: ON_HUB }, folder), ...PORTS], { env });
  const [, url] = await up.waitFor(/is listening url="(\S+)"/);
  const health = async () => (await fetch(`${url}/health`)).json();
  await expect.poll(health, { timeout: 100_000 }).toMatchObject({ models: ["ready"], loading: [ON_HUB] });
  const response = await postJson(`${url}/v1/completions`, { model: ON_HUB, prompt: "Hi" });
  expect([response.status, (await response.json()).error.message]).toEqual([
    503,
    expect.stringContaining("is loading"),
  ]);
});

test("when one service cannot start, the others stop without a word", async () => {
  const file = await meshWith({ model: "./nope.gguf" }, await tinyModel());
  const { code, output } = await runStator(["up", "-f", file, ...PORTS]);
  expect([code, output]).toEqual([1, expect.stringMatching(/\nerror: .*nope.gguf.*\n$/)]);
  expect(output).not.toContain("is draining");
});

test("a gateway that cannot start prints the error alone", async () => {
  const { output } = await runStator(["gateway", ...PORTS, `--api-keys-file=${join(scratchFolder(), "nope")}`]);
  expect(output).toMatch(/^error: cannot read .*nope.*\n$/);
});
