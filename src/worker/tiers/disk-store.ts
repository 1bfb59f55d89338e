import { createHash } from "node:crypto";
import { readdir, rm, stat, utimes } from "node:fs/promises";
import { join } from "node:path";
import { pause } from "../../common/abort.js";
import type { CacheKey } from "../../kv/cache-key.js";
import { HEADER_BYTES, readBlockFile, writeBlockFile } from "./block-file.js";
import type { DiskFolder } from "./disk-folder.js";
import type { TierListener, TierStore } from "./tier-store.js";

const BLOCK_NAME = /^[0-9a-f]{16}$/;
const RESCAN_MS = 2000;
/** A large folder is listed less often, so that listing takes no more than one part in this many of the time. */
const RESCAN_PAUSES = 50;
/** In seconds. Each block of a prefix is dated this much before the one that it follows. */
const BLOCK_AGE = 1e-5;

export interface BlockLayout {
  fingerprint: string;
  blockSize: number;
  blockBytes: number;
  /** Such a worker must not find the blocks of answers, which others store as if they were prompts. */
  exactTurns?: boolean | undefined;
}

/** One model's blocks as files, which outlive the worker and are shared with the host's others. */
export class DiskStore implements TierStore {
  readonly tier = "disk";
  readonly #shelf: string;
  readonly #path: string;
  #known = new Set<bigint>();
  readonly #closed = new AbortController();

  private constructor(
    private readonly folder: DiskFolder,
    private readonly layout: BlockLayout,
    private readonly onChange: TierListener,
  ) {
    const { fingerprint, blockSize, blockBytes, exactTurns } = layout;
    const digest = createHash("sha256")
      .update(JSON.stringify([fingerprint, blockSize, ...(exactTurns ? ["exact-turns"] : [])]))
      .digest("hex");
    this.#shelf = `${digest.slice(0, 32)}-${HEADER_BYTES + blockBytes}`;
    this.#path = join(folder.root, this.#shelf);
  }

  static async open(folder: DiskFolder, layout: BlockLayout, onChange: TierListener): Promise<DiskStore> {
    const store = new DiskStore(folder, layout, onChange);
    await folder.prepare(store.#shelf);
    await store.#scan();
    void store.#follow();
    return store;
  }

  has(hash: bigint): boolean {
    return this.#known.has(hash);
  }

  async read(hash: bigint, key: CacheKey): Promise<Uint8Array | undefined> {
    const path = this.#pathOf(hash);
    const data = await readBlockFile(path, hash, key, this.layout.blockBytes).catch(orAbsent);
    if (data === undefined) await rm(path, { force: true });
    this.#note(hash, Boolean(data));
    return data ?? undefined;
  }

  async write(hash: bigint, key: CacheKey, data: Uint8Array): Promise<void> {
    try {
      if (await this.folder.reserve(HEADER_BYTES + data.length)) await this.#scan();
      await writeBlockFile(this.#pathOf(hash), hash, key, data);
      this.#note(hash, true);
    } catch (error) {
      // Someone may have emptied the folder.
      if ((error as NodeJS.ErrnoException).code === "ENOENT") await this.folder.prepare(this.#shelf);
      throw error;
    }
  }

  async touch(hashes: readonly bigint[]): Promise<void> {
    const now = Date.now() / 1000;
    for (const [index, hash] of hashes.entries()) {
      const usedAt = now - index * BLOCK_AGE;
      const isThere = (await utimes(this.#pathOf(hash), usedAt, usedAt).catch(orAbsent)) !== null;
      this.#note(hash, isThere);
      if (!isThere) return;
    }
  }

  close(): void {
    this.#closed.abort();
  }

  #pathOf(hash: bigint): string {
    return join(this.#path, hash.toString(16).padStart(16, "0"));
  }

  #note(hash: bigint, isThere: boolean): void {
    if (this.#known.has(hash) === isThere) return;
    this.#known[isThere ? "add" : "delete"](hash);
    this.onChange(isThere ? "stored" : "removed", [hash]);
  }

  /** Learns what other workers have written and evicted. */
  async #follow(): Promise<void> {
    const { signal } = this.#closed;
    let scannedAt: number | undefined;
    let waitMs = RESCAN_MS;
    for (await pause(waitMs, signal); !signal.aborted; await pause(waitMs, signal)) {
      const startedAt = performance.now();
      const changedAt = (await stat(this.#path).catch(() => undefined))?.mtimeMs ?? 0;
      // A read or a write that fails is what reports a broken disk.
      if (changedAt !== scannedAt) await this.#scan().catch(() => undefined);
      scannedAt = changedAt;
      waitMs = Math.max(RESCAN_MS, RESCAN_PAUSES * (performance.now() - startedAt));
    }
  }

  async #scan(): Promise<void> {
    const names = (await readdir(this.#path).catch(orAbsent)) ?? [];
    const found = new Set(names.filter((name) => BLOCK_NAME.test(name)).map((name) => BigInt(`0x${name}`)));
    const [stored, removed] = [without(found, this.#known), without(this.#known, found)];
    this.#known = found;
    if (removed.length > 0) this.onChange("removed", removed);
    if (stored.length > 0) this.onChange("stored", stored);
  }
}

function without(hashes: ReadonlySet<bigint>, others: ReadonlySet<bigint>): bigint[] {
  return [...hashes].filter((hash) => !others.has(hash));
}

function orAbsent(error: NodeJS.ErrnoException): null {
  if (error.code !== "ENOENT") throw error;
  return null;
}
