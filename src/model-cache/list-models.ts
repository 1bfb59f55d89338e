import { isMarked } from "../common/use-mark.js";
import {
  type CachedModel,
  type Conversion,
  cachedModels,
  foldersOf,
  isUnfinished,
  marksOf,
  sizeOf,
} from "./inventory.js";
import { OpenFiles } from "./open-files.js";

/** What a CUDA worker makes to identify and to test a model. They are not the model in that precision. */
const AIDS = /^(fingerprint|first-layers)/;

export interface ModelListing {
  name: string;
  inUse: boolean;
  /** Those of its users that can be seen. */
  pids: number[];
  precisions: string[];
  downloadedBytes: number;
  convertedBytes: number;
  download: { path: string; commits: string[]; unfinished: boolean } | null;
  conversions: {
    path: string;
    part: string | null;
    precision: string | null;
    prepacked: boolean;
    unfinished: boolean;
    bytes: number;
  }[];
}

export async function listModels(): Promise<ModelListing[]> {
  const openFiles = await OpenFiles.read();
  const listings: ModelListing[] = [];
  for (const model of await cachedModels()) listings.push(await describe(model, openFiles));
  return listings;
}

async function describe(model: CachedModel, openFiles: OpenFiles): Promise<ModelListing> {
  const { name, download } = model;
  const marks = marksOf(model);
  const pids = await openFiles.holders([...marks, ...foldersOf(model)]);
  const conversions = await Promise.all(
    model.conversions.map(async ({ path, part = null, precision = null, isPrepacked, isFinished }) => {
      return { path, part, precision, prepacked: isPrepacked, unfinished: !isFinished, bytes: await sizeOf(path) };
    }),
  );
  return {
    name,
    inUse: pids.length > 0 || (await Promise.all(marks.map(isMarked))).includes(true),
    pids,
    precisions: precisionsOf(model.conversions),
    downloadedBytes: download ? await sizeOf(download.cache.root) : 0,
    convertedBytes: conversions.reduce((sum, { bytes }) => sum + bytes, 0),
    download: download
      ? { path: download.cache.root, commits: download.commits, unfinished: await isUnfinished(download) }
      : null,
    conversions,
  };
}

function precisionsOf(conversions: readonly Conversion[]): string[] {
  const usable = conversions.filter(({ isFinished, part }) => isFinished && part && !AIDS.test(part));
  // The vision tower of a model in q4 is in q8.
  const text = usable.filter(({ part }) => part!.startsWith("text"));
  return [...new Set((text.length > 0 ? text : usable).map(({ precision }) => precision!))].sort();
}
