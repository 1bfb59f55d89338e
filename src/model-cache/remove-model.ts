import { realpath, rm } from "node:fs/promises";
import { basename, resolve } from "node:path";
import { distance } from "fastest-levenshtein";
import { Code, messageOf, quote, StatorError } from "../common/stator-error.js";
import { whileUnmarked } from "../common/use-mark.js";
import { originName } from "../engine/onnx/convert/entry-name.js";
import { expandHome } from "../model/hub/settings.js";
import { type CachedModel, cachedModels, foldersOf, marksOf, sizeOf } from "./inventory.js";
import { OpenFiles } from "./open-files.js";

export const CACHES = ["downloaded", "converted"] as const;
export type CacheName = (typeof CACHES)[number];
/** In bytes. */
export type Freed = Record<CacheName, number>;

const MAX_SUGGESTIONS = 3;

/** `given` is a name as it is listed, or a folder that was converted. It only picks from `models`, and is never a path to remove. */
export async function findModel(given: string, models: readonly CachedModel[]): Promise<CachedModel> {
  const found = models.find(({ name }) => name === given) ?? (given ? await findFolder(given, models) : undefined);
  if (found) return found;
  const near = nearestNames(given, models).join(" or ");
  const hint = near ? `did you mean ${near}?` : "`stator models list` shows what is";
  throw new StatorError(Code.NotFound, `${quote(given)} is not in the caches; ${hint}`);
}

/** Refuses a model that is in use. A process that wants it meanwhile waits, and then fetches it anew. */
export async function removeModel(model: CachedModel, only?: CacheName): Promise<Freed> {
  const { name, download } = model;
  // The hub's cache may be read-only. Conversions have marks of their own.
  const marks = marksOf(only === "converted" ? { ...model, download: undefined } : model);
  const freed = await whileUnmarked(marks, async () => {
    if ((await (await OpenFiles.read()).holders(foldersOf(model))).length > 0) return undefined;
    // A conversion may have ended, or another removal, before the marks were taken.
    const now = await cachedModels();
    const origins = new Set(model.conversions.map(({ origin }) => origin));
    const conversions = now.flatMap((each) => each.conversions).filter(({ origin }) => origins.has(origin));
    const freed = { downloaded: 0, converted: 0 };
    for (const { path } of only === "downloaded" ? [] : conversions) {
      freed.converted += await sizeOf(path);
      await rm(path, { recursive: true, force: true });
      await rm(`${path.replace(/\.partial$/, "")}.lock`, { force: true });
    }
    if (download && only !== "converted" && now.some((each) => each.name === name && each.download)) {
      freed.downloaded = await sizeOf(download.cache.root);
      await download.cache.remove();
    }
    return freed;
  }).catch((cause) => {
    throw new StatorError(Code.FailedPrecondition, `cannot remove ${name}: ${messageOf(cause)}`, { cause });
  });
  if (freed) return freed;
  const pids = await (await OpenFiles.read()).holders([...marks, ...foldersOf(model)]);
  const users = pids.length === 0 ? "another process" : `process${pids.length > 1 ? "es" : ""} ${pids.join(", ")}`;
  throw new StatorError(Code.FailedPrecondition, `${name} is in use by ${users}, so nothing of it is removed`);
}

/** The folder may be gone. A snapshot's folder does not stand for the hub model, which has other revisions too. */
async function findFolder(given: string, models: readonly CachedModel[]): Promise<CachedModel | undefined> {
  const folder = resolve(expandHome(given));
  const real = await realpath(folder).catch(() => folder);
  const wanted = originName(real, real);
  return models.find(
    ({ name, download, conversions }) =>
      !download && (name === folder || conversions.some(({ origin }) => origin === wanted)),
  );
}

function nearestNames(given: string, models: readonly CachedModel[]): string[] {
  const wanted = given.toLowerCase().replace(/@.*/, "");
  const distanceTo = (name: string): number =>
    name.includes(wanted) ? 0 : Math.min(distance(wanted, name), distance(basename(wanted), basename(name)));
  return models
    .map(({ name }) => ({ name, edits: distanceTo(name.toLowerCase()) }))
    .filter(({ edits }) => wanted !== "" && edits <= Math.max(2, basename(wanted).length / 3))
    .sort((a, b) => a.edits - b.edits)
    .slice(0, MAX_SUGGESTIONS)
    .map(({ name }) => name);
}
