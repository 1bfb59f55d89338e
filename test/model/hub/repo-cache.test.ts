import { link, lstat, readdir, readFile, readlink, rm, symlink, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { afterEach, expect, test, vi } from "vitest";
import { FILES, gitObjectId, MockHub, sha256, WEIGHTS } from "./support/mock-hub.js";

vi.mock("node:fs/promises", async (importOriginal) => {
  const fs = await importOriginal<typeof import("node:fs/promises")>();
  return { ...fs, symlink: vi.fn(fs.symlink), link: vi.fn(fs.link), writeFile: vi.fn(fs.writeFile) };
});

afterEach(() => {
  vi.resetAllMocks();
});

const systemError = (code: string): Error => Object.assign(new Error(code), { code });

test("writes the layout of huggingface_hub", async () => {
  const hub = await MockHub.start();
  const { directory } = await hub.open();
  expect(directory).toBe(join(hub.repo, "snapshots", hub.main));
  expect((await readdir(hub.repo)).sort()).toEqual([".no_exist", "blobs", "refs", "snapshots"]);
  expect(await readFile(join(hub.repo, "refs", "main"), "utf8")).toBe(hub.main);
  expect(await readlink(join(directory, "model.safetensors"))).toBe(`../../blobs/${sha256(WEIGHTS)}`);
  expect(await readlink(join(directory, "config.json"))).toBe(
    `../../blobs/${gitObjectId(Buffer.from(FILES["config.json"]))}`,
  );
  expect(await readdir(join(hub.repo, ".no_exist", hub.main))).toContain("generation_config.json");
});

test.each([
  ["hard links without symlinks", [symlink], 2],
  ["copies without any links", [symlink, link], 1],
])("%s", async (_, unavailable, linkCount) => {
  for (const operation of unavailable) vi.mocked(operation).mockRejectedValue(systemError("EPERM"));
  const path = join((await (await MockHub.start()).open()).directory, "model.safetensors");
  const stats = await lstat(path);
  expect([stats.isFile(), stats.nlink]).toEqual([true, linkCount]);
  expect(sha256(await readFile(path))).toBe(sha256(WEIGHTS));
});

test("a read-only cache serves what it has", async () => {
  const hub = await MockHub.start();
  await hub.open();
  await rm(join(hub.repo, ".no_exist"), { recursive: true });
  vi.mocked(writeFile).mockRejectedValue(systemError("EROFS"));
  expect((await hub.open()).commit).toBe(hub.main);
});
