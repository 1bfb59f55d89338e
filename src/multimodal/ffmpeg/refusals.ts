import { Code, StatorError } from "../../common/stator-error.js";
import { type DecodeLimits, refusal } from "../media.js";

export type StreamKind = "video" | "audio";

const FORMATS: Record<StreamKind, string> = {
  video: "MP4, MOV, WebM, MKV, AVI or GIF",
  audio: "WAV, MP3, FLAC, Ogg, M4A, AAC or WebM",
};

export function undecodable(kind: StreamKind, cause?: unknown): StatorError {
  const message = `The file is corrupt, holds no ${kind}, or is not ${FORMATS[kind]}.`;
  return new StatorError(Code.InvalidArgument, message, { cause });
}

export function tooLong(kind: StreamKind, { maxSeconds }: DecodeLimits): StatorError {
  return refusal(`The ${kind} is longer than the limit of ${maxSeconds} s (--media-max-seconds).`);
}

export function tooManyPixels({ maxPixels }: DecodeLimits): StatorError {
  return refusal(`A frame of the video has more than the limit of ${maxPixels} pixels (--media-max-pixels).`);
}

export function cannotStart(cause: Error): StatorError {
  return new StatorError(Code.Unavailable, `Could not start ffmpeg: ${cause.message}`, { cause });
}

export function notInstalled(kind: StreamKind, cause: Error): StatorError {
  const message =
    `Decoding this ${kind} needs ffmpeg on the PATH of the encoder or worker. ` +
    "Install it, for example with `apt-get install ffmpeg` or `brew install ffmpeg`.";
  return new StatorError(Code.FailedPrecondition, message, { cause });
}
