import { homedir } from "node:os";
import { join, resolve } from "node:path";

/** Where Stator keeps what it can make or fetch again. */
export function cacheFolder(): string {
  const { STATOR_CACHE, XDG_CACHE_HOME } = process.env;
  return resolve(STATOR_CACHE || join(XDG_CACHE_HOME || join(homedir(), ".cache"), "stator"));
}
