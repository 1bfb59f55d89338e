import { z } from "zod";
import { count, inGroup, option, sizeOption, text } from "./option-spec.js";

const MEBIBYTE = 1024 * 1024;

const MEDIA_TIMEOUT = inGroup("media", {
  mediaTimeout: option(
    z.number().min(0.01).max(3600).default(10),
    "seconds",
    "how long a file may take to fetch, and again to decode",
  ),
});

export const PROCESSOR_MEDIA_OPTIONS = inGroup("media", {
  promptTemplate: option(
    text.optional(),
    "text",
    "replaces the model's chat template; <prompt> stands for the user's text",
    { verbatim: true },
  ),
  mediaMaxBytes: sizeOption(count(1, 60 * MEBIBYTE).default(20 * MEBIBYTE), "the largest file"),
  allowPrivateMedia: option(
    z.boolean().default(false),
    "",
    "fetch media from private, loopback and link-local addresses too",
  ),
  mediaRoot: option(text.optional(), "folder", "allow file: URLs under this folder"),
  ...MEDIA_TIMEOUT,
});

export const ENCODER_MEDIA_OPTIONS = inGroup("media", {
  audioModel: option(
    text.optional(),
    "id|folder",
    "a Whisper model that transcribes recordings for a model that cannot hear",
  ),
  imageEdge: option(
    count(1, 8192).optional(),
    "pixels",
    "the long side to which Idefics3 models scale a picture (default: the fewest tiles that hold it)",
  ),
  videoFrames: option(count(1, 64).default(8), "count", "frames taken from a clip"),
  mediaMaxPixels: option(count(1, 2 ** 28).default(50_000_000), "count", "the largest picture or frame"),
  mediaMaxSeconds: option(z.number().positive().max(3600).default(300), "seconds", "the longest clip or recording"),
  embeddingCacheBytes: sizeOption(count(1, 2 ** 40).default(256 * MEBIBYTE), "the memory for encoded files"),
  ...MEDIA_TIMEOUT,
});
