import { count, inGroup, option, sizeOption, text } from "./option-spec.js";

export const TIER_OPTIONS = inGroup("cache", {
  kvDisk: option(
    text.optional(),
    "folder",
    "also keep KV blocks here, across restarts and for this host's other workers",
  ),
  kvDiskSize: sizeOption(count(1, 2 ** 50).optional(), "the most that all workers keep in --kv-disk (default: 16Gi)"),
  kvHostMemory: sizeOption(count(1, 2 ** 50).optional(), "on a GPU, also keep this much KV in the worker's own memory"),
});
