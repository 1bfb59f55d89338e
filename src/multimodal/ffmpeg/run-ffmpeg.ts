import { spawn } from "node:child_process";
import { onAbort } from "../../common/abort.js";
import type { StatorError } from "../../common/stator-error.js";
import type { DecodeLimits } from "../media.js";
import { confinedCommand, confinedEnvironment, confinedInput } from "./confinement.js";
import { cannotStart, notInstalled, type StreamKind, tooManyPixels, undecodable } from "./refusals.js";

const MAX_LOG_LENGTH = 2048;
const COMMAND_NOT_FOUND = 127;
/** A decoder says this of an oversized frame, and then ffmpeg carries on with the next. */
const PIXEL_LIMIT_LOG = "exceeds specified max pixel count";

export interface FfmpegJob {
  kind: StreamKind;
  limits: DecodeLimits;
  inputOptions?: readonly string[];
  outputOptions: readonly string[];
  maxOutputBytes: number;
  /** What it means when the output passes `maxOutputBytes`. */
  overflow(): StatorError;
}

/** Pipes `bytes` through ffmpeg. However it ends, the process is gone by the time the promise settles. */
export async function runFfmpeg(bytes: Uint8Array, job: FfmpegJob, signal: AbortSignal): Promise<Buffer> {
  const output: Buffer[] = [];
  for await (const chunk of streamFfmpeg(bytes, job, signal)) output.push(chunk);
  return Buffer.concat(output);
}

/** The same, with the output as it comes. ffmpeg waits for a slow reader, and is gone by the time the loop ends. */
export async function* streamFfmpeg(bytes: Uint8Array, job: FfmpegJob, signal: AbortSignal): AsyncGenerator<Buffer> {
  signal.throwIfAborted();
  const { kind, limits, inputOptions = [], outputOptions } = job;
  const args = [...inputOptions, ...confinedInput(kind, limits), ...outputOptions, "-threads", "1", "pipe:1"];
  const [program, ...prefix] = confinedCommand(limits);
  const child = spawn(program, [...prefix, ...args], { env: confinedEnvironment() });

  let failure: StatorError | undefined;
  const fail = (error: StatorError): void => {
    failure ??= error;
    child.kill("SIGKILL");
  };
  child.on("error", (error: NodeJS.ErrnoException) => {
    failure ??= error.code === "ENOENT" ? notInstalled(kind, error) : cannotStart(error);
  });

  // The pipes are missing when the system had no descriptors left for them.
  let log = "";
  child.stderr?.on("data", (chunk: Buffer) => {
    log += chunk.toString();
    if (kind === "video" && log.includes(PIXEL_LIMIT_LOG)) fail(tooManyPixels(limits));
    log = log.slice(-MAX_LOG_LENGTH);
  });

  // ffmpeg stops reading when it has what it needs, so a broken pipe says nothing.
  child.stdin?.on("error", () => {}).end(bytes);

  const stopListening = onAbort(signal, () => child.kill("SIGKILL"));
  const closed = new Promise<number | null>((resolve) => child.once("close", resolve));
  try {
    let outputBytes = 0;
    for await (const chunk of child.stdout ?? []) {
      outputBytes += chunk.length;
      if (outputBytes > job.maxOutputBytes) fail(job.overflow());
      else if (!signal.aborted) yield chunk;
    }
    await closed;
  } finally {
    // The reader may have left early.
    child.kill("SIGKILL");
    await closed;
    stopListening();
  }
  const exitCode = await closed;
  signal.throwIfAborted();
  if (failure) throw failure;
  if (exitCode === COMMAND_NOT_FOUND) throw notInstalled(kind, new Error(log));
  if (exitCode !== 0) throw undecodable(kind, new Error(`ffmpeg ended with ${exitCode ?? child.signalCode}: ${log}`));
}
