import { dirname } from "node:path";
import { quote } from "../../common/stator-error.js";
import { byName, fold } from "../../common/yaml/yaml-keys.js";
import { type Entry, faultAt, parseYaml } from "../../common/yaml/yaml-tree.js";
import type { MeshDeclaration, ServiceDeclaration } from "../declaration.js";
import { ROLE_NAMES, type RoleName } from "../roles.js";
import {
  COMMON_OPTIONS,
  FILE_KEYS,
  FORMAT_VERSION,
  MAX_SERVICES,
  optionsOf,
  RESOURCE_KEYS,
  RESOURCES_KEY,
  SERVICE_KEYS,
  SERVICE_NAME,
} from "./format.js";
import { readSettings } from "./read-settings.js";
import { entriesOf, readSection, readValue, spellingsOf } from "./sections.js";

/** `path` names the file in errors, and is where relative model folders start. */
export function parseMeshFile(text: string, path: string, environment = process.env): MeshDeclaration {
  const entries = entriesOf(parseYaml(text, path, environment), "a mesh file");
  if (entries.length === 0) throw faultAt(path, "the file is empty; it needs a `services` section");
  // First, since a later format may have keys that this one lacks.
  checkVersion(find(entries, "version"));
  // As in Compose, x- keys are a place for anchors.
  const own = entries.filter(({ key }) => !/^(x-|\$schema$)/.test(key));
  const file = readSection(own, { title: "a mesh file", keys: FILE_KEYS, placeOf });

  const folder = dirname(path);
  const keys = { ...COMMON_OPTIONS, ...RESOURCES_KEY };
  const shared = readSection(entriesOf(file.get("common")?.value, "common"), { title: "common", keys, placeOf });
  const common = readSettings(shared, { specs: COMMON_OPTIONS, title: "common", folder });

  const listed = byName(entriesOf(file.get("services")?.value, "services"), ({ key }) => key);
  const servicesAt = file.get("services")?.at ?? path;
  if (listed.size > MAX_SERVICES)
    throw faultAt(servicesAt, `there may be ${MAX_SERVICES} services, not ${listed.size}`);
  const services = [...listed.values()].map((entry) => readService(entry, folder, common.gpu));
  if (!services.some(({ replicas }) => replicas > 0)) throw faultAt(servicesAt, "`services` has nothing to run");
  return { common: common.settings, services };
}

function checkVersion(entry: Entry | undefined): void {
  if (!entry) return;
  const version = readValue(entry, FILE_KEYS.version) as number;
  if (version <= FORMAT_VERSION) return;
  throw faultAt(entry.at, `this file has format version ${version}, and this Stator reads version ${FORMAT_VERSION}`);
}

function readService(entry: Entry, folder: string, commonGpu: ServiceDeclaration["gpu"]): ServiceDeclaration {
  const { key: name, at } = entry;
  if (!SERVICE_NAME.test(name)) {
    throw faultAt(at, `a service's name must be 1 to 63 letters, digits, dots, - or _, got ${quote(name)}`);
  }
  const entries = entriesOf(entry.value, `the service ${name}`);
  const role = roleOf(entry, entries);
  const title = name === role ? `the service ${name}` : `the ${role} service ${name}`;
  const specs = optionsOf(role);
  const section = readSection(entries, { title, keys: { ...specs, ...SERVICE_KEYS, ...RESOURCES_KEY }, placeOf });
  const count = section.get("replicas");
  const replicas = count ? (readValue(count, SERVICE_KEYS.replicas) as number) : 1;
  const { settings, gpu } = readSettings(section, { specs, title, folder });
  const inheritedGpu = RESOURCE_KEYS.gpu.option in specs ? commonGpu : undefined;
  return { name, role, replicas, settings, gpu: gpu ?? inheritedGpu, source: at };
}

function roleOf({ key: name, at }: Entry, entries: readonly Entry[]): RoleName {
  const given = find(entries, "role");
  const role = given
    ? (readValue(given, SERVICE_KEYS.role) as RoleName)
    : ROLE_NAMES.find((each) => each === fold(name));
  if (role) return role;
  // A misspelt "role" is the likelier fault, and has the better message.
  readSection(entries, {
    title: `the service ${name}`,
    keys: { ...COMMON_OPTIONS, ...SERVICE_KEYS, ...RESOURCES_KEY },
  });
  throw faultAt(at, `the service ${name} needs a role, or the name of one: ${ROLE_NAMES.join(", ")}`);
}

function find(entries: readonly Entry[], name: string): Entry | undefined {
  return entries.find(({ key }) => fold(key) === name);
}

/** For a key that is spelt well but stands in the wrong section. */
function placeOf(key: string): string | undefined {
  const folded = fold(key);
  if (Object.hasOwn(RESOURCE_KEYS, folded)) return "under resources";
  if (Object.hasOwn(SERVICE_KEYS, folded)) return "to a service";
  if (["workers", "numworkers", "prefillworkers"].includes(folded)) return "to a service, as replicas";
  const roles = ROLE_NAMES.filter((role) => spellingsOf(optionsOf(role)).has(folded));
  return roles.length > 0 ? `in common, or to a service with the role ${roles.join(" or ")}` : undefined;
}
