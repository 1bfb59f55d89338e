import { chmod, lstat, mkdir, readdir, rm } from "node:fs/promises";
import { join } from "node:path";
import { FORMAT_VERSION } from "./block-file.js";
import { MAX_TIER_BLOCKS } from "./tier-store.js";

const PAGE_BYTES = 4096;
/** The part of the limit that workers divide among them, to write without looking at what the others have written. */
const UNSEEN_SHARE = 0.1;
/** What eviction leaves. */
const KEPT_SHARE = 0.8;
/** A shelf holds one model's blocks, and its name ends with the size of each file. */
const SHELF = /^[0-9a-f]{32}-(\d+)$/;

/** Keeps the files of all of a host's workers and models within one limit. They need no lock and no shared count. */
export class DiskFolder {
  /** Nothing outside it is ever removed. */
  readonly root: string;
  /** What this worker may still write before it looks again. */
  #allowance = 0;

  constructor(
    folder: string,
    private readonly limitBytes: number,
    private readonly writers: number,
  ) {
    this.root = join(folder, `stator-kv-v${FORMAT_VERSION}`);
  }

  /** The smallest limit under which each writer has room for a file. */
  leastLimit(fileBytes: number): number {
    return Math.ceil((this.writers * Math.ceil(fileBytes / PAGE_BYTES) * PAGE_BYTES) / UNSEEN_SHARE);
  }

  /** Makes a shelf, in a folder that only this user can enter. */
  async prepare(shelf: string): Promise<void> {
    await mkdir(this.root, { recursive: true, mode: 0o700 });
    const facts = await lstat(this.root);
    if (!facts.isDirectory() || facts.uid !== (process.getuid?.() ?? facts.uid))
      throw new Error(`${this.root} must be a folder of this user's own`);
    await chmod(this.root, 0o700);
    await mkdir(join(this.root, shelf), { recursive: true });
  }

  /** Call it before each file is written. Gives whether it has looked at the folder, and so may have evicted. */
  async reserve(fileBytes: number): Promise<boolean> {
    const charge = this.#chargeOf(fileBytes);
    const mustLook = this.#allowance < charge;
    if (mustLook) {
      await this.#evict();
      this.#allowance = (UNSEEN_SHARE * this.limitBytes) / this.writers;
    }
    this.#allowance -= charge;
    return mustLook;
  }

  /** Small files count for more, which bounds their number. */
  #chargeOf(fileBytes: number): number {
    return Math.max(Math.ceil(fileBytes / PAGE_BYTES) * PAGE_BYTES, this.limitBytes / MAX_TIER_BLOCKS);
  }

  async #evict(): Promise<void> {
    const files: { path: string; charge: number; usedAt: number }[] = [];
    for (const shelf of await readdir(this.root)) {
      const charge = this.#chargeOf(Number(SHELF.exec(shelf)?.[1]));
      for (const name of charge ? await readdir(join(this.root, shelf)) : [])
        files.push({ path: join(this.root, shelf, name), charge, usedAt: 0 });
    }
    let used = files.reduce((sum, { charge }) => sum + charge, 0);
    if (used <= (1 - UNSEEN_SHARE) * this.limitBytes) return;
    // One that another worker has just evicted stays at 0, and so comes first.
    for (const file of files) file.usedAt = (await lstat(file.path).catch(() => undefined))?.mtimeMs ?? 0;
    for (const { path, charge } of files.sort((a, b) => a.usedAt - b.usedAt)) {
      if (used <= KEPT_SHARE * this.limitBytes) return;
      await rm(path, { force: true });
      used -= charge;
    }
  }
}
