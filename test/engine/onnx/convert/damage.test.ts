import { readdir, readFile, stat, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { describe, expect, test, vi } from "vitest";
import { convertCheckpoint } from "../../../../src/engine/onnx/convert/convert.js";
import { prepareAudioModel } from "../../../../src/multimodal/audio/audio-model.js";
import { prepareVisionModel } from "../../../../src/multimodal/vision/vision-model.js";
import { scratchFolder } from "../../../common/support/scratch-folder.js";
import { writeTinyAudioCheckpoint } from "../../../multimodal/audio/support/tiny-audio-checkpoint.js";
import { writeTinyVision } from "../../../multimodal/vision/support/tiny-vision.js";
import { writeTinyCheckpoint } from "../../../support/tiny-checkpoint.js";
import { useScratchCache } from "../support/tiny-model.js";

const edit = async (path: string, change) => writeFile(path, change(await readFile(path)));
const zeroMiddle = (bytes: Buffer) => bytes.fill(0, bytes.length >> 1, (bytes.length >> 1) + 64);
const withFields = (fields: object) => (bytes: Buffer) => JSON.stringify({ ...JSON.parse(String(bytes)), ...fields });

async function converted({ hasChecksum = true } = {}) {
  useScratchCache();
  const checkpoint = { ...(await writeTinyCheckpoint(scratchFolder())), revision: "abc" };
  const [warn, onProgress] = [vi.fn(), vi.fn()];
  const model = await convertCheckpoint(checkpoint, { precision: "q8" });
  const entry = dirname(model.graphPath);
  const paths = { graph: model.graphPath, weights: join(entry, "weights.bin"), manifest: join(entry, "manifest.json") };
  const read = async () => Promise.all((await readdir(entry)).map((name) => readFile(join(entry, name), "hex")));
  const whole = await read();
  if (!hasChecksum) await edit(paths.manifest, withFields({ checksum: undefined }));
  const open = () => convertCheckpoint(checkpoint, { precision: "q8", warn, onProgress });
  return { checkpoint, model, paths, whole, read, open, warn, onProgress };
}

describe.each([true, false])("an entry (with a checksum: %s)", (hasChecksum) => {
  test.each([
    ["weights", "partly zeroed", zeroMiddle],
    ["weights", "truncated", (bytes) => bytes.subarray(0, -1)],
    ["graph", "partly zeroed", zeroMiddle],
    ["manifest", "partly zeroed", zeroMiddle],
    ["manifest", "given another fingerprint", withFields({ fingerprint: "0".repeat(32) })],
  ])("with its %s %s is rebuilt once for three workers, with a warning", async (file, _, damage) => {
    const { model, paths, whole, read, open, warn } = await converted({ hasChecksum });
    await edit(paths[file], damage);
    expect(await Promise.all([open(), open(), open()])).toEqual([model, model, model]);
    expect(await read()).toEqual(whole);
    expect(warn.mock.calls).toEqual([[expect.stringContaining("is damaged, so it is converted again")]]);
  });
});

describe("an entry without a checksum", () => {
  test("is checked once and keeps its weights file", async () => {
    const { model, paths, whole, read, open, warn, onProgress } = await converted({ hasChecksum: false });
    const { mtimeMs } = await stat(paths.weights);
    expect(await Promise.all([open(), open()])).toEqual([model, model]);
    expect(onProgress.mock.calls.filter(([{ done, total }]) => done === total)).toHaveLength(1);
    expect([await read(), (await stat(paths.weights)).mtimeMs, warn.mock.calls]).toEqual([whole, mtimeMs, []]);
  });

  test("is not replaced from a checkpoint that is itself damaged", async () => {
    const { checkpoint, model, paths, open, warn } = await converted({ hasChecksum: false });
    await edit(join(checkpoint.directory, "model.safetensors"), zeroMiddle);
    expect(await open()).toEqual(model);
    expect(warn.mock.calls).toEqual([[expect.stringContaining("its checkpoint has changed")]]);
    expect(await readFile(paths.manifest, "utf8")).not.toContain("checksum");
  });
});

test.each([
  ["vision", prepareVisionModel, () => writeTinyVision("idefics3")],
  ["audio", prepareAudioModel, () => writeTinyAudioCheckpoint(scratchFolder(), "whisper")],
])("a damaged %s model is rebuilt too", async (_, prepare, writeCheckpoint) => {
  useScratchCache();
  const [checkpoint, warn] = [await writeCheckpoint(), vi.fn()];
  const model = await prepare(checkpoint, { precision: "f32" });
  const weights = join(dirname(model.graphPath ?? model.encoderPath), "weights.bin");
  const whole = await readFile(weights, "hex");
  await edit(weights, (bytes) => bytes.fill(0));
  await prepare(checkpoint, { precision: "f32", warn });
  expect(await readFile(weights, "hex")).toBe(whole);
  expect(warn).toHaveBeenCalledExactlyOnceWith(expect.stringContaining("is damaged"));
});
