import { createHash } from "node:crypto";
import { createReadStream, createWriteStream } from "node:fs";
import { rename, rm } from "node:fs/promises";
import { basename, join } from "node:path";
import { pipeline } from "node:stream/promises";
import type { Response } from "undici";
import { openPromise } from "yauzl";
import type { ProgressListener } from "../common/progress.js";
import { Code, messageOf, StatorError } from "../common/stator-error.js";
import type { Wheel } from "../engine/onnx/cuda/wheels.js";
import { fetchVerified, readFrom } from "../model/hub/resume.js";
import { retry, TransientError } from "../model/hub/retry.js";
import type { HubSettings } from "../model/hub/settings.js";
import { HubTransport } from "../model/hub/transport.js";

/** `endpoint` is the URL that a wheel's path follows. */
export type Source = Pick<HubSettings, "endpoint" | "proxy" | "stallTimeoutMs" | "retryDelayMs">;

/** Puts a wheel's libraries in `folder`. A download that was cut off goes on, and a whole one that is there is used. */
export async function installWheel(
  wheel: Wheel,
  folder: string,
  source: Source,
  onProgress: ProgressListener,
): Promise<void> {
  const archive = join(folder, basename(wheel.path));
  const task = `Downloading ${wheel.title}`;
  await download(wheel, archive, source, (done) => done < wheel.size && onProgress({ task, done, total: wheel.size }));
  onProgress({ task, done: wheel.size, total: wheel.size });
  await extract(wheel, archive, folder);
  await rm(archive);
}

async function download(
  wheel: Wheel,
  archive: string,
  source: Source,
  onWritten: (bytes: number) => void,
): Promise<void> {
  const { title: name, size, path, sha256 } = wheel;
  const transport = new HubTransport({ ...source, token: undefined });
  const get = (headers: Record<string, string>): Promise<Response> =>
    transport.send({ method: "GET", path: `/${path}`, headers, timeoutMs: source.stallTimeoutMs });
  const refusal = ({ status }: Response): Error =>
    status === 429 || status >= 500 ? new TransientError(`HTTP ${status}`) : new Error(`HTTP ${status}`);
  const cannot = `cannot download ${name} from ${source.endpoint}/${path}`;
  const isWhole = await fetchVerified(
    {
      name,
      size,
      onWritten,
      read: (offset) => readFrom(offset, get, transport, refusal),
      retry: (attempt, progress) => retry(attempt, source.retryDelayMs, { progress }),
      isIntact: async (file) => (await hashOf(file)) === sha256,
    },
    archive,
  )
    .catch((cause) => {
      const advice = "Run the command again to go on, or give a --mirror";
      throw new StatorError(Code.Unavailable, `${cannot}: ${messageOf(cause)}. ${advice}`, { cause });
    })
    .finally(() => transport.close());
  if (!isWhole) throw new StatorError(Code.DataLoss, `${cannot}: twice, its SHA-256 was not ${sha256}`);
}

async function hashOf(path: string): Promise<string> {
  const hash = createHash("sha256");
  await pipeline(createReadStream(path, { highWaterMark: 1 << 20 }), hash);
  return hash.digest("hex");
}

/** A library gets its name only when it is whole, so one that is there can be trusted. */
async function extract({ files }: Wheel, archive: string, folder: string): Promise<void> {
  const zip = await openPromise(archive);
  for await (const entry of zip.eachEntry()) {
    const name = basename(entry.fileName);
    if (!files.includes(name)) continue;
    const partial = join(folder, `${name}.partial`);
    await pipeline(await zip.openReadStreamPromise(entry), createWriteStream(partial, { flush: true }));
    await rename(partial, join(folder, name));
  }
}
