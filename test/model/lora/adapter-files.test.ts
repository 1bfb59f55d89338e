import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, expect, test, vi } from "vitest";
import { openAdapter } from "../../../src/model/lora/adapter-files.js";
import { scratchFolder } from "../../common/support/scratch-folder.js";
import { writeAdapter } from "../../support/peft-adapter.js";
import { FILES, MODEL, MockHub } from "../hub/support/mock-hub.js";

afterEach(() => vi.unstubAllEnvs());

const filesIn = (folder) =>
  Object.fromEntries(readdirSync(folder).map((name) => [name, readFileSync(join(folder, name))]));

async function hubWith(files) {
  const hub = await MockHub.start(files);
  for (const [name, value] of Object.entries({ ...hub.env, HF_HUB_CACHE: "", HF_HUB_OFFLINE: "" }))
    vi.stubEnv(name, value);
  return hub;
}

test.each([true, false])(
  "downloads an adapter's two files, and finds them offline (error codes: %s)",
  async (codes) => {
    const files = filesIn(writeAdapter(scratchFolder(), "default"));
    const hub = await hubWith({ ...files, "optimizer.pt": "large" });
    hub.errorCodes = codes;
    const directory = await openAdapter(MODEL, Infinity);
    expect(filesIn(directory)).toEqual(files);
    vi.stubEnv("HF_HUB_OFFLINE", "1");
    expect(await openAdapter(MODEL, Infinity)).toBe(directory);
  },
);

test("an adapter past the limit is not downloaded, nor read from a folder", async () => {
  const folder = writeAdapter(scratchFolder(), "default");
  const hub = await hubWith(filesIn(folder));
  for (const path of [MODEL, folder]) await expect(openAdapter(path, 3000)).rejects.toThrow("at most 3000 bytes");
  expect(hub.weightRequests).toEqual([]);
});

test("says what a path lacks", async () => {
  await hubWith(FILES);
  for (const path of [MODEL, scratchFolder()])
    await expect(openAdapter(path, Infinity)).rejects.toThrow("it has no adapter_config.json");
  await expect(openAdapter("./absent", Infinity)).rejects.toThrow("path must be a folder on the worker's host");
});
