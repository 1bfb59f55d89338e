import { existsSync } from "node:fs";
import { resolve } from "node:path";
import type { OptionSpecs, Settings } from "../../cli/options/option-spec.js";
import { quote } from "../../common/stator-error.js";
import { repeated } from "../../common/yaml/yaml-keys.js";
import { type Entry, faultAt } from "../../common/yaml/yaml-tree.js";
import type { ServiceDeclaration } from "../declaration.js";
import { RESOURCE_KEYS } from "./format.js";
import { readBytes, readGpu, readThreads } from "./quantities.js";
import { entriesOf, readSection, readValue, type Section } from "./sections.js";

/** The options and resources of `common` or of a service. `folder` is the file's own. */
export function readSettings(
  section: Section,
  { specs, title, folder }: { specs: OptionSpecs; title: string; folder: string },
): Pick<ServiceDeclaration, "settings" | "gpu"> {
  const settings: Settings = {};
  for (const [name, entry] of section) {
    const spec = specs[name];
    if (!spec) continue;
    const value = readValue(entry, spec);
    // In a list of pairs, each path follows an equals sign.
    const paths = spec.pairs ? /(?<==\s*)[^,\s][^,]*/g : /^.*$/s;
    settings[name] = spec.placeholder.includes("folder")
      ? String(value).replace(paths, (path) => besideFile(path, folder))
      : value;
  }

  const listed = entriesOf(section.get("resources")?.value, "resources");
  const resources = readSection(listed, { title: "resources", keys: RESOURCE_KEYS });
  for (const [name, entry] of resources) {
    const { option } = RESOURCE_KEYS[name as keyof typeof RESOURCE_KEYS];
    const spec = specs[option];
    if (!spec) throw faultAt(entry.at, `${title} has no use for the resource ${quote(entry.key)}`);
    if (name === "gpu") continue;
    const sameOption = section.get(option);
    if (sameOption) throw repeated(entry, sameOption);
    settings[option] = readValue(withValue(entry, name === "cpu" ? readThreads(entry) : readBytes(entry)), spec);
  }
  const gpu = resources.get("gpu");
  return { settings, gpu: gpu && readGpu(gpu) };
}

function withValue(entry: Entry, value: number): Entry {
  const text = String(value);
  return { ...entry, value: { kind: "text", at: entry.at, text, expand: () => text } };
}

/** A hub id looks like a relative path, so it is one only if it starts with a dot or the folder is there. */
function besideFile(model: string, folder: string): string {
  if (/^\.\.?([\\/]|$)/.test(model)) return resolve(folder, model.replaceAll("\\", "/"));
  return existsSync(resolve(folder, model)) ? resolve(folder, model) : model;
}
