import { spawn } from "node:child_process";
import { closeSync, openSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, expect, onTestFinished, test, vi } from "vitest";
import { scratchFolder } from "../common/support/scratch-folder.js";
import { writeTinyEmbedder } from "../embedding/reference.js";
import { FILES, MODEL, MockHub, stallAfter } from "../model/hub/support/mock-hub.js";
import { writeTinyAudioCheckpoint } from "../multimodal/audio/support/tiny-audio-checkpoint.js";
import { writeTinyVision } from "../multimodal/vision/support/tiny-vision.js";
import { killAll, runStator, STATOR, StatorProcess } from "../support/stator-process.js";
import { addTinyTokenizer, writeTinyChatModel } from "../support/tiny-chat-model.js";

afterEach(async () => {
  await killAll();
  vi.unstubAllEnvs();
});

const filesIn = (folder: string) =>
  readdirSync(folder, { recursive: true, encoding: "utf8" }).filter((name) => statSync(join(folder, name)).isFile());
const contentsOf = (folder: string) =>
  Object.fromEntries(filesIn(folder).map((name) => [name, readFileSync(join(folder, name))]));
const writeTimesIn = (folder: string) => filesIn(folder).map((name) => [name, statSync(join(folder, name)).mtimeMs]);

/** A hub that serves `files`, and empty caches. */
async function host(files = FILES) {
  const hub = await MockHub.start(files);
  const cache = scratchFolder();
  const env = { ...hub.env, HF_HUB_CACHE: join(hub.home, "hub"), HF_HUB_OFFLINE: "", STATOR_CACHE: cache };
  const models = (...args: string[]) => runStator(["models", ...args], { env });
  const list = async () => JSON.parse((await models("list", "--json")).stdout).models;
  const serve = async (role: string, ...args: string[]) => {
    const server = new StatorProcess([role, "--threads=1", ...args], { env });
    await server.waitFor(/ serves /);
    return server;
  };
  return { hub, cache, env, models, list, serve };
}

const chatFiles = async () => contentsOf(await writeTinyChatModel(scratchFolder()));

test("a pulled model starts with no download or conversion, is kept while it runs, and goes after kill -9", async () => {
  const { hub, cache, models, list, serve } = await host(await chatFiles());
  const pulled = await models("pull", MODEL, "--precision=q4");
  expect(pulled).toMatchObject({ code: 0, stdout: "acme/tiny in q4 is ready\n" });
  const before = writeTimesIn(cache);
  hub.intercept = () => (response) => response.destroy();
  const worker = await serve("worker", `--model=${MODEL}`, "--precision=q4");
  expect(writeTimesIn(cache)).toEqual(before);

  const bytesIn = (folder: string) => Object.values(contentsOf(folder)).reduce((sum, { length }) => sum + length, 0);
  const sizes = { downloadedBytes: bytesIn(join(hub.repo, "blobs")) + hub.main.length, convertedBytes: bytesIn(cache) };
  expect(await list()).toMatchObject([{ name: MODEL, inUse: true, precisions: ["q4"], ...sizes }]);
  for (const flags of [[], ["--only=downloaded"], ["--only=converted"]]) {
    const { code, output } = await models("rm", MODEL, ...flags);
    expect([code, output]).toEqual([1, expect.stringContaining("acme/tiny is in use by")]);
    if (process.platform === "linux") expect(output).toContain(`process ${worker.pid},`);
  }
  expect(writeTimesIn(cache)).toEqual(before);

  await worker.kill("SIGKILL");
  expect((await models("list")).stdout).toMatch(/^acme\/tiny +1 MB +1 MB +q4 +no$/m);
  expect((await models("rm", MODEL, "--only=downloaded")).stdout).toBe("Freed 1 MB of acme/tiny: 1 MB downloaded\n");
  expect(await list()).toMatchObject([{ name: MODEL, ...sizes, downloadedBytes: 0 }]);
  const both = await models("rm", "acme/tinny", MODEL);
  expect(both).toMatchObject({ code: 1, stdout: "Freed 1 MB of acme/tiny: 0 MB downloaded, 1 MB converted\n" });
  expect(both.output).toContain("did you mean acme/tiny?");
  expect([bytesIn(cache), readdirSync(join(hub.home, "hub"))]).toEqual([0, [".locks"]]);
});

test("a download is named as it runs, is kept meanwhile, and can be removed half-finished", async () => {
  const { hub, env, models, list } = await host({ ...(await chatFiles()), "model.safetensors": Buffer.alloc(2e6) });
  hub.failWeights(stallAfter(5000));
  const pull = new StatorProcess(["models", "pull", MODEL], { env: { ...env, HF_HUB_DOWNLOAD_TIMEOUT: "3600" } });
  await pull.waitFor(/Downloading acme\/tiny: model.safetensors 0% of 2 MB/);
  await expect.poll(list).toMatchObject([{ inUse: true, download: { unfinished: true } }]);
  expect((await models("rm", MODEL)).output).toContain("acme/tiny is in use");
  await pull.kill("SIGKILL");
  expect((await models("rm", MODEL)).code).toBe(0);
  expect(await list()).toEqual([]);
});

test.each([
  ["embeds", "worker", ["embeddings"], async () => (await writeTinyEmbedder(scratchFolder(), "mpnet")).directory],
  [
    "transcribes",
    "worker",
    ["audio", "transcript"],
    async () => (await writeTinyAudioCheckpoint(scratchFolder(), "whisper")).directory,
  ],
  [
    "sees",
    "encoder",
    ["text", "text", "vision"],
    async () => addTinyTokenizer((await writeTinyVision("smolvlm")).directory),
  ],
])(
  "a folder's model that %s is pulled for its %s, and only its conversions are removed",
  async (_, role, parts, write) => {
    const folder = await write();
    const files = contentsOf(folder);
    const { cache, models, list, serve } = await host();
    expect(await models("pull", folder)).toMatchObject({ code: 0 });
    const before = writeTimesIn(cache);
    const server = await serve(role, `--model=${folder}`);
    expect(writeTimesIn(cache)).toEqual(before);
    const [listed] = await list();
    expect([listed.name, listed.inUse, listed.conversions.map(({ part }) => part).sort()]).toEqual([
      folder,
      true,
      parts,
    ]);
    await server.kill();
    expect((await models("rm", `${folder}/.`)).code).toBe(0);
    expect([readdirSync(join(cache, "models/v3")), contentsOf(folder)]).toEqual([[], files]);
  },
);

test("the first release's conversions, which name no model, are found by their snapshot or their folder", async () => {
  const { cache, models, list } = await host(await chatFiles());
  const folder = await writeTinyChatModel(scratchFolder());
  expect((await models("pull", MODEL, folder, "--device=webgpu")).code).toBe(0);
  for (const name of filesIn(cache).filter((file) => file.endsWith("manifest.json"))) {
    const { source, fingerprint, files } = JSON.parse(readFileSync(join(cache, name), "utf8"));
    writeFileSync(join(cache, name), JSON.stringify({ source, fingerprint, files }));
  }
  expect(await list()).toMatchObject([
    { name: MODEL, precisions: ["q8"] },
    { name: expect.stringMatching(/^stator-test-\w+-[0-9a-f]{12}$/), precisions: ["q8"] },
  ]);
  expect((await models("rm", MODEL, folder)).code).toBe(0);
  expect(await list()).toEqual([]);
});

test("a snapshot is kept for a worker that has it as a folder, and that holds none of its files open", async () => {
  const { hub, models, serve } = await host(await chatFiles());
  await serve("worker", "--engine=sim", `--model=${(await hub.open()).directory}`);
  expect((await models("rm", MODEL)).output).toContain("acme/tiny is in use");
});

test.runIf(process.platform === "linux")("a model is kept for any program that has a file of it open", async () => {
  const { hub, models } = await host();
  const weights = openSync(join((await hub.open()).directory, "model.safetensors"), "r");
  const reader = spawn("sleep", ["120"], { stdio: [weights, "ignore", "ignore"] });
  onTestFinished(() => void reader.kill());
  closeSync(weights);
  expect((await models("rm", MODEL)).output).toContain(`acme/tiny is in use by process ${reader.pid},`);
});

test("without native libraries a model is listed, and is not removed unguarded", async () => {
  const { hub, env, list } = await host();
  await hub.open();
  const noNativeCode = 'data:text/javascript,process.dlopen = () => { throw new Error("no build") }';
  const options = { env, command: [process.execPath, "--import", noNativeCode, STATOR] };
  expect((await runStator(["models", "list"], options)).stdout).toContain(MODEL);
  expect((await runStator(["models", "rm", MODEL], options)).output).toContain("cannot remove acme/tiny: cannot load");
  expect(await list()).toHaveLength(1);
});

test("an unsupported model is refused before its weights are downloaded", async () => {
  const { hub, models } = await host({ ...FILES, "config.json": '{"model_type": "novel"}' });
  const { code, output } = await models("pull", MODEL, "acme/tiny-GGUF");
  expect([code, output]).toEqual([1, expect.stringMatching(/novel.*is a GGUF model.*2 of 2 models failed/s)]);
  expect(hub.weightRequests).toEqual([]);
});
