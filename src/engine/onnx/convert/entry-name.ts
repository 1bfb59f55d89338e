import { createHash } from "node:crypto";
import { basename } from "node:path";

const ENTRY = /^(.*-[0-9a-f]{12})-([a-z][a-z-]*)-(f32|q8|q4)(-for-[0-9a-f]{8})?$/;

export interface EntryName {
  /** NAME-PATHHASH, which all entries of one checkpoint folder share. For a name of another form, the whole of it. */
  origin: string;
  part: string | undefined;
  precision: string | undefined;
  isPrepacked: boolean;
}

/** `directory` is a real path. `model` is its hub id, or that path again. */
export function originName(directory: string, model: string): string {
  const label = basename(model).replace(/[^\w.-]/g, "_");
  const pathHash = createHash("sha256").update(JSON.stringify(directory)).digest("hex");
  return `${label.slice(0, 64)}-${pathHash.slice(0, 12)}`;
}

export function parseEntryName(name: string): EntryName {
  const [, origin = name, part, precision, processor] = ENTRY.exec(name) ?? [];
  return { origin, part, precision, isPrepacked: processor !== undefined };
}
