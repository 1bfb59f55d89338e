import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { Code } from "../../../src/common/stator-error.js";
import { fetchMedia } from "../../../src/multimodal/fetch/fetch-media.js";
import type { FetchPolicy } from "../../../src/multimodal/fetch/fetch-policy.js";

const folder = mkdtempSync(join(tmpdir(), "stator-media-"));
const at = (path: string) => join(folder, path);

async function read(path: string, overrides: Partial<FetchPolicy> = {}) {
  const policy = { maxBytes: 6, maxRedirects: 0, timeoutMs: 30_000, allowPrivate: false, fileRoot: at("root") };
  const url = `${pathToFileURL(folder)}/${path}`;
  return Buffer.from(await fetchMedia(url, { ...policy, ...overrides }, new AbortController().signal)).toString();
}

beforeAll(() => {
  for (const name of ["root", "root-twin"]) mkdirSync(at(name));
  writeFileSync(at("root/..a cat"), "inside");
  writeFileSync(at("root-twin/file"), "beyond");
  symlinkSync(at("root-twin/file"), at("root/way-out"));
  symlinkSync(at("root"), at("alias"));
  execFileSync("mkfifo", [at("root/pipe")]);
});
afterAll(() => rmSync(folder, { recursive: true }));

describe("file: URLs", () => {
  it("are read under the root, which may be a link", async () => {
    expect(await read("root/..a%20cat")).toBe("inside");
    expect(await read("root/..a%20cat", { fileRoot: at("alias") })).toBe("inside");
  });

  it("are refused without a root, even where private hosts are allowed", async () => {
    await expect(read("root/..a%20cat", { fileRoot: undefined, allowPrivate: true })).rejects.toThrow("--media-root");
  });

  it("keep to the byte limit", async () => {
    await expect(read("root/..a%20cat", { maxBytes: 5 })).rejects.toThrow("--media-max-bytes");
  });

  it.each([
    "root-twin/file",
    "root/../root-twin/file",
    "root/..%2Froot-twin%2Ffile",
    "root/way-out",
    "root/pipe",
    "root/missing",
    "root/%00",
    "root",
  ])("give %s the same refusal as any other bad path", async (path) => {
    await expect(read(path)).rejects.toMatchObject({
      code: Code.InvalidArgument,
      message: "A file: URL must name a readable, regular file under the folder that --media-root sets.",
    });
  });
});
