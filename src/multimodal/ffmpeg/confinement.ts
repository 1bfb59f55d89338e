import { existsSync } from "node:fs";
import type { DecodeLimits } from "../media.js";
import type { StreamKind } from "./refusals.js";

/** Only formats that hold their own data. Playlists such as HLS, DASH and concat name other things to open. */
const DEMUXERS: Record<StreamKind, string> = {
  video: "mov,matroska,avi,gif",
  audio: "mov,matroska,mp3,flac,ogg,wav,aac",
};
const THREADS = 2;
const MAX_STREAMS = 32;
const MAX_ALLOCATION_BYTES = 256 * 2 ** 20;
/** Decoders count the padding of a frame against their limit, so theirs is this much wider and taller. */
const FRAME_PADDING = 64;

/** Part of util-linux. It sets a limit and then becomes the program, under the same process id. */
const PRLIMIT = "/usr/bin/prlimit";
const BASE_MEMORY_BYTES = 2 ** 30;
/** Room for the reference frames that a decoder keeps. */
const MEMORY_BYTES_PER_PIXEL = 32;

/** How to start ffmpeg: with a cap on all its memory where the system offers one, since its own is per allocation. */
export function confinedCommand(limits: DecodeLimits): [program: string, ...args: string[]] {
  if (!existsSync(PRLIMIT)) return ["ffmpeg"];
  const memoryBytes = Math.ceil(BASE_MEMORY_BYTES + MEMORY_BYTES_PER_PIXEL * limits.maxPixels);
  return [PRLIMIT, `--data=${memoryBytes}`, "--core=0", "--", "ffmpeg"];
}

/** The arguments that make ffmpeg read one untrusted file from its standard input, and nothing else. */
export function confinedInput(kind: StreamKind, limits: DecodeLimits): string[] {
  return [
    ["-nostdin", "-nostats", "-loglevel", "error"],
    // CPU seconds. The kernel enforces it, so it ends an ffmpeg whose parent was killed.
    ["-timelimit", Math.ceil((limits.timeoutMs / 1000) * (THREADS + 2)) + 1],
    ["-max_alloc", MAX_ALLOCATION_BYTES, "-max_streams", MAX_STREAMS],
    ["-max_pixels", Math.min(Math.ceil((Math.sqrt(limits.maxPixels) + FRAME_PADDING) ** 2), 2 ** 31 - 1)],
    ["-threads", THREADS, "-filter_threads", 1],
    ["-protocol_whitelist", "cache,pipe", "-format_whitelist", DEMUXERS[kind]],
    // An MP4 with its index at the end needs seeking. `cache` gives a pipe that, through a file that it unlinks at once.
    ["-read_ahead_limit", -1, "-i", "cache:pipe:0"],
  ].flatMap((group) => group.map(String));
}

/** Enough to find and load ffmpeg. A process that parses strangers' files has no use for tokens and keys. */
export function confinedEnvironment(): NodeJS.ProcessEnv {
  const { PATH, LD_LIBRARY_PATH, TMPDIR } = process.env;
  // Some builds link OpenBLAS, which on loading would reserve memory for every core.
  return { PATH, LD_LIBRARY_PATH, TMPDIR, OPENBLAS_NUM_THREADS: "1" };
}
