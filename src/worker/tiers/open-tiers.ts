import { Code, invalid, messageOf, StatorError } from "../../common/stator-error.js";
import type { Tier } from "../../kv/cache-change.js";
import type { Logger } from "../../telemetry/logger.js";
import type { LoadedModel } from "../engines/definition.js";
import type { KvEventServer } from "../kv-event-server.js";
import type { PrefixPullMode } from "../transfer/kv-receiver.js";
import { HEADER_BYTES } from "./block-file.js";
import { DiskFolder } from "./disk-folder.js";
import { DiskStore } from "./disk-store.js";
import { HostStore } from "./host-store.js";
import { KvTiers } from "./kv-tiers.js";
import { TierReader } from "./tier-reader.js";
import type { TierListener, TierStore } from "./tier-store.js";

export const DEFAULT_KV_DISK_BYTES = 16 * 2 ** 30;

export interface TierOptions {
  /** A folder. */
  kvDisk?: string | undefined;
  /** These two are in bytes. */
  kvDiskSize?: number | undefined;
  kvHostMemory?: number | undefined;
  workersOnHost: number;
  exactTurns?: boolean | undefined;
  prefixPull: PrefixPullMode;
}

/** Undefined if the options ask for none. */
export async function openKvTiers(
  model: LoadedModel,
  options: TierOptions,
  events: KvEventServer,
  logger: Logger,
): Promise<KvTiers | undefined> {
  const { kvDisk, kvHostMemory } = options;
  if (kvDisk === undefined && kvHostMemory === undefined) return undefined;
  const { blockBytes, engine } = model;
  if (!engine.hold || !blockBytes) {
    logger.warn({}, "--kv-disk and --kv-host-memory have no effect: this engine keeps its cache to itself");
    return undefined;
  }
  const tell =
    (tier: Tier): TierListener =>
    (kind, hashes) =>
      events.publish([{ kind, hashes, tier }], engine.load);
  const stores: TierStore[] = [];
  if (kvHostMemory !== undefined) {
    if (kvHostMemory < blockBytes)
      throw invalid("--kv-host-memory", `must be at least one block, ${blockBytes} bytes`, kvHostMemory);
    stores.push(new HostStore(Math.floor(kvHostMemory / blockBytes), tell("host")));
  }
  if (kvDisk !== undefined) stores.push(await openDisk(kvDisk, model, options, tell("disk")));
  const readers = stores.map((store) => new TierReader(store, model, options.prefixPull === "always"));
  const tiers = new KvTiers(readers, model, (hash) => events.isCached(hash), logger);
  events.savings = () => tiers.savings;
  return tiers;
}

async function openDisk(
  path: string,
  model: LoadedModel,
  options: TierOptions,
  tell: TierListener,
): Promise<DiskStore> {
  const { kvDiskSize = DEFAULT_KV_DISK_BYTES, workersOnHost } = options;
  const { fingerprint, blockSize } = model.card;
  const layout = { fingerprint, blockSize, blockBytes: model.blockBytes!, exactTurns: options.exactTurns };
  const folder = new DiskFolder(path, kvDiskSize, workersOnHost);
  const least = folder.leastLimit(HEADER_BYTES + layout.blockBytes);
  if (kvDiskSize < least) throw invalid("--kv-disk-size", `must be at least ${least} bytes for this model`, kvDiskSize);
  return DiskStore.open(folder, layout, tell).catch((cause) => {
    throw new StatorError(Code.FailedPrecondition, `cannot use --kv-disk ${path}: ${messageOf(cause)}`, { cause });
  });
}
