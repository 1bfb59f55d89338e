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
  const output: Buffer[] = [];
  let outputBytes = 0;
  child.stdout?.on("data", (chunk: Buffer) => {
    outputBytes += chunk.length;
    if (outputBytes > job.maxOutputBytes) fail(job.overflow());
    else output.push(chunk);
  });

  let log = "";
  child.stderr?.on("data", (chunk: Buffer) => {
    log += chunk.toString();
    if (kind === "video" && log.includes(PIXEL_LIMIT_LOG)) fail(tooManyPixels(limits));
    log = log.slice(-MAX_LOG_LENGTH);
  });

  // ffmpeg stops reading when it has what it needs, so a broken pipe says nothing.
  child.stdin?.on("error", () => {}).end(bytes);

  const stopListening = onAbort(signal, () => child.kill("SIGKILL"));
  const exitCode = await new Promise<number | null>((resolve) => child.once("close", resolve));
  stopListening();
  signal.throwIfAborted();
  if (failure) throw failure;
  if (exitCode === COMMAND_NOT_FOUND) throw notInstalled(kind, new Error(log));
  if (exitCode !== 0) throw undecodable(kind, new Error(`ffmpeg ended with ${exitCode ?? child.signalCode}: ${log}`));
  return Buffer.concat(output);
}
