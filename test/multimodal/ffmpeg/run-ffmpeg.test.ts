import { execFileSync } from "node:child_process";
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterEach, beforeEach, describe, expect, it, vi } from "vitest";
import { Code } from "../../../src/common/stator-error.js";
import { decodeAudio } from "../../../src/multimodal/ffmpeg/decode-audio.js";
import { sampleFrames } from "../../../src/multimodal/ffmpeg/sample-frames.js";
import { convert } from "../../support/clips.js";
import { lacks } from "../../support/programs.js";
import { serve } from "../fetch/local-server.js";
import { LIMITS, NEVER, refused } from "./limits.js";

let folder: string;
beforeEach(() => {
  folder = mkdtempSync(join(tmpdir(), "stator-ffmpeg-"));
});
afterEach(() => {
  vi.unstubAllEnvs();
  rmSync(folder, { recursive: true });
});

const decode = (bytes: Uint8Array, limits = LIMITS, signal = NEVER) =>
  decodeAudio(bytes, { sampleRate: 16_000 }, limits, signal);

describe.skipIf(lacks("ffmpeg"))("a file that names other things to open", () => {
  const PLAYLISTS = {
    hls: (target: string) => `#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:1,\n${target}\n`,
    concat: (target: string) => `ffconcat version 1.0\nfile '${target}'\n`,
  };

  it.each(Object.entries(PLAYLISTS))("is refused as %s, and none of them is touched", async (_, playlist) => {
    const server = await serve((_, response) => response.end());
    // Opening a named pipe that has no writer would hang ffmpeg, and the refusal would then be about time.
    const pipe = join(folder, "clip.mp4");
    execFileSync("mkfifo", [pipe]);
    for (const target of [`${server.url}/clip.mp4`, `file://${pipe}`]) {
      const bytes = Buffer.from(playlist(target));
      await expect(decode(bytes)).rejects.toMatchObject(refused("corrupt"));
      await expect(sampleFrames(bytes, { count: 1, maxEdge: 8 }, LIMITS, NEVER)).rejects.toMatchObject(
        refused("corrupt"),
      );
    }
    expect(server.connections.made).toBe(0);
  });

  it("has no way in through another format, since even a harmless one must be on the list", async () => {
    const silence = (format: string) => convert(Buffer.alloc(8000), format, [], ["-f", "s16le"]);
    expect(await decode(silence("wav"))).not.toHaveLength(0);
    await expect(decode(silence("au"))).rejects.toMatchObject(refused("or is not WAV"));
  });
});

describe("the ffmpeg process", () => {
  /** Puts on PATH an ffmpeg that notes its id and environment, ignores SIGTERM and hangs. */
  function installHangingFfmpeg(): string {
    const note = join(folder, "note");
    const script = `#!/bin/sh\ntrap '' TERM\necho "$$ $HF_TOKEN" > '${note}.new'\nmv '${note}.new' '${note}'\nexec sleep 60\n`;
    writeFileSync(join(folder, "ffmpeg"), script, { mode: 0o755 });
    vi.stubEnv("PATH", `${folder}:${process.env.PATH}`);
    return note;
  }

  it("sees no secrets, and is gone when an abort is reported", async () => {
    const note = installHangingFfmpeg();
    vi.stubEnv("HF_TOKEN", "secret");
    const caller = new AbortController();
    const outcome = decode(Buffer.alloc(1_000_000), LIMITS, caller.signal).catch((error) => error);
    await expect.poll(() => existsSync(note)).toBe(true);
    caller.abort(new Error("cancelled"));
    expect(await outcome).toBe(caller.signal.reason);
    const noted = readFileSync(note, "utf8");
    expect(noted).not.toContain("secret");
    expect(() => process.kill(Number.parseInt(noted, 10), 0)).toThrow("ESRCH");
  });

  it.runIf(existsSync("/usr/bin/prlimit"))("has a cap on its memory", async () => {
    const note = installHangingFfmpeg();
    const caller = new AbortController();
    const outcome = decode(Buffer.alloc(1), LIMITS, caller.signal).catch(() => {});
    await expect.poll(() => existsSync(note)).toBe(true);
    const limits = readFileSync(`/proc/${Number.parseInt(readFileSync(note, "utf8"), 10)}/limits`, "utf8");
    caller.abort();
    await outcome;
    expect(limits).toMatch(/Max data size +\d+/);
  });

  it("is stopped at the time limit", async () => {
    installHangingFfmpeg();
    await expect(decode(Buffer.alloc(1), { ...LIMITS, timeoutMs: 100 })).rejects.toMatchObject(
      refused("took longer than the limit of 0.1 s"),
    );
  });

  it("gets a message that says what to install when it is missing", async () => {
    vi.stubEnv("PATH", folder);
    await expect(decode(Buffer.alloc(1))).rejects.toMatchObject({
      code: Code.FailedPrecondition,
      message: expect.stringContaining("install ffmpeg"),
    });
  });
});
