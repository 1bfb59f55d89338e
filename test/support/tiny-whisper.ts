import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, vi } from "vitest";
import { seededSound } from "../multimodal/audio/support/seeded.js";
import { writeTinyAudioCheckpoint } from "../multimodal/audio/support/tiny-audio-checkpoint.js";
import { encodeWav } from "../multimodal/audio/support/wav-writer.js";
import { LocalMesh } from "./local-mesh.js";

export const soundOf = (seconds: number) => encodeWav(seededSound(seconds * 16_000), { format: "s16" });

/** For a whole file: a mesh with a real worker on a Whisper of generated weights, named "ears". */
export function useTinyWhisper(gatewayFlags = {}) {
  const state = { local: new LocalMesh(), worker: undefined, gateway: undefined };
  const folder = mkdtempSync(join(tmpdir(), "stator-test-"));
  beforeAll(async () => {
    vi.stubEnv("STATOR_CACHE", join(folder, "cache"));
    const { directory: model } = await writeTinyAudioCheckpoint(folder, "whisper");
    state.worker = await state.local.worker({ model, engine: "onnx", servedModelName: "ears", precision: "f32" });
    vi.unstubAllEnvs();
    state.gateway = await state.local.gateway(gatewayFlags);
  });
  afterAll(async () => {
    await state.local.close();
    rmSync(folder, { recursive: true, force: true });
  });
  return state;
}

/** A multipart body with the boundary "x". A file's part has no name and no content type. */
export function formOf(fields: Record<string, string | Uint8Array> | [string, string | Uint8Array][]): Buffer {
  const parts = (Array.isArray(fields) ? fields : Object.entries(fields)).flatMap(([name, value]) => [
    `--x\r\nContent-Disposition: form-data; name="${name}"\r\n\r\n`,
    value,
    "\r\n",
  ]);
  return Buffer.concat([...parts, "--x--\r\n"].map((part) => Buffer.from(part)));
}

export function postForm({ url }: { url: string }, body, { headers = {}, ...init } = {}) {
  const type = { "content-type": "multipart/form-data; boundary=x" };
  return fetch(`${url}/v1/audio/transcriptions`, { method: "POST", body, headers: { ...type, ...headers }, ...init });
}
