import { z } from "zod";
import { formatBytes } from "../../common/capacity.js";
import { Code, messageOf, StatorError } from "../../common/stator-error.js";
import { textTable } from "../../common/text-table.js";
import { cachedModels } from "../../model-cache/inventory.js";
import { listModels, type ModelListing } from "../../model-cache/list-models.js";
import { CACHES, findModel, removeModel } from "../../model-cache/remove-model.js";
import { printable } from "../../telemetry/logger.js";
import { option, type Values } from "../options/option-spec.js";

export const LIST_OPTIONS = {
  json: option(z.boolean().default(false), "", "print JSON, with every folder and its size in bytes"),
};

export const REMOVE_OPTIONS = {
  only: option(z.enum(CACHES).optional(), "cache", "free this cache, and leave the other"),
};

const HEADINGS = ["MODEL", "DOWNLOADED", "CONVERTED", "PRECISIONS", "IN USE"];

export async function runList({ json }: Values<typeof LIST_OPTIONS>): Promise<void> {
  const models = await listModels();
  process.stdout.write(json ? `${JSON.stringify({ models }, null, 2)}\n` : textTable([HEADINGS, ...models.map(toRow)]));
}

export async function runRemove({ only }: Values<typeof REMOVE_OPTIONS>, names: string[]): Promise<void> {
  const models = await cachedModels();
  await forEachModel(names, async (name) => {
    const model = await findModel(name, models);
    const freed = await removeModel(model, only);
    const amounts = (only ? [only] : CACHES).map((cache) => `${formatBytes(freed[cache])} ${cache}`);
    return `Freed ${formatBytes(freed.downloaded + freed.converted)} of ${model.name}: ${amounts.join(", ")}`;
  });
}

/** Prints the line that `work` gives for each. One model's failure does not keep the others from their turn. */
export async function forEachModel(names: string[], work: (name: string) => Promise<string>): Promise<void> {
  const distinct = [...new Set(names)];
  let failures = 0;
  for (const name of distinct) {
    try {
      process.stdout.write(`${printable(await work(name))}\n`);
    } catch (error) {
      if (distinct.length === 1 || !(error instanceof StatorError)) throw error;
      process.stderr.write(`error: ${printable(messageOf(error))}\n`);
      failures++;
    }
  }
  if (failures > 0) throw new StatorError(Code.Aborted, `${failures} of ${distinct.length} models failed`);
}

function toRow(model: ModelListing): string[] {
  const { name, download, conversions, precisions, inUse } = model;
  const size = (bytes: number, parts: { unfinished: boolean }[]): string =>
    parts.length === 0 ? "-" : formatBytes(bytes) + (parts.some(({ unfinished }) => unfinished) ? " (unfinished)" : "");
  return [
    printable(name),
    size(model.downloadedBytes, download ? [download] : []),
    size(model.convertedBytes, conversions),
    precisions.join(", ") || "-",
    inUse ? "yes" : "no",
  ];
}
