import { create, type MessageInitShape } from "@bufbuild/protobuf";
import { checkInstance } from "../../../src/discovery/check-instance.js";
import type { Registry } from "../../../src/discovery/registry.js";
import { type Instance, InstanceSchema } from "../../../src/gen/stator/v1/register_pb.js";
import { LOG_LEVELS, type Logger } from "../../../src/telemetry/logger.js";

let namespaces = 0;

/** So that tests can share a registry. */
export function newNamespace(): string {
  return `space${namespaces++}`;
}

/** Nothing dials its address. */
export function instanceIn(namespace: string, name: string, fields: MessageInitShape<typeof InstanceSchema> = {}) {
  const defaults = { id: `${namespace}-${name}`, endpoint: `${namespace}.backend.generate`, address: "127.0.0.1:9" };
  return checkInstance(create(InstanceSchema, { ...defaults, ...fields }));
}

/** Keeps all that a watch has said. */
export class Watcher {
  readonly listings: (readonly Instance[])[] = [];
  readonly stop: () => void;

  constructor(registry: Registry, namespace: string) {
    this.stop = registry.watch(namespace, (instances) => this.listings.push(instances));
  }

  /** Sorted by id. Undefined before the first listing. */
  readonly latest = (): Instance[] | undefined => this.listings.at(-1)?.toSorted((a, b) => a.id.localeCompare(b.id));

  /** Whether `id` was missing from any listing after the first that held it. */
  dropped(id: string): boolean {
    const held = this.listings.map((instances) => instances.some((instance) => instance.id === id));
    return held.includes(false, held.indexOf(true));
  }
}

export function recordingLogger() {
  const lines: Record<string, unknown>[] = [];
  const methods = LOG_LEVELS.map((level) => [level, (fields, message) => lines.push({ ...fields, level, message })]);
  return { ...(Object.fromEntries(methods) as Logger), warnings: () => lines.filter(({ level }) => level === "warn") };
}
