import { Mutex } from "../../common/mutex.js";
import type { ProgressListener } from "../../common/progress.js";
import { Code, invalid, quote, StatorError } from "../../common/stator-error.js";
import type { AdapterLoader, LoadedAdapter } from "../../engine/engine.js";
import type { Start } from "../../gen/stator/v1/generate_pb.js";
import { openAdapter } from "../../model/lora/adapter-files.js";
import { type AdapterSource, faultInSource, MAX_ADAPTERS, noSuchAdapter } from "../../model/lora/adapter-list.js";

export const DEFAULT_MAX_ADAPTER_BYTES = 2 ** 30;
/** Gateways go on sending an adapter's requests until they hear that it has gone. */
const GRACE_MS = 10_000;
const MAX_WAITING_CHANGES = 2 * MAX_ADAPTERS;
const NEVER = new AbortController().signal;

export interface AdapterOptions {
  /** As `--lora` gives them. */
  lora?: string | undefined;
  /** Without it, they never change. */
  maxLoras?: number | undefined;
  maxLoraSize?: number | undefined;
  onProgress?: ProgressListener | undefined;
}

/** `path` is absent for one that the engine's server has by itself. */
type Entry = { name: string; digest: string; path?: string };

/** The adapters of one loaded model. Names come and go; a request finds its adapter by digest. */
export class AdapterSet {
  readonly #byName = new Map<string, Entry>();
  readonly #byDigest = new Map<string, LoadedAdapter>();
  /** By digest, for those that have lost their last name. */
  readonly #retiring = new Map<string, NodeJS.Timeout>();
  readonly #changes = new Mutex();

  constructor(
    /** The base's served name. */
    readonly model: string,
    private readonly loader: AdapterLoader,
    private readonly options: AdapterOptions,
  ) {}

  get entries(): Entry[] {
    return [...this.#byName.values()];
  }

  /** Undefined for a request to the base. */
  find({ model, adapterDigest }: Pick<Start, "model" | "adapterDigest">): LoadedAdapter | undefined {
    return this.#byDigest.get(adapterDigest || (this.#byName.get(model)?.digest ?? ""));
  }

  /** Gives the digest. After a failure all is as it was. */
  load(source: AdapterSource & { digest?: string }, signal: AbortSignal = NEVER): Promise<string> {
    const { name, path } = source;
    const fault = faultInSource(source);
    if (fault) throw invalid(fault.field, fault.rule, source[fault.field]);
    if (name === this.model) throw invalid("name", "must not be the base model's", name);
    return this.#change(signal, async () => {
      this.#checkRoom(name);
      const adapter = await this.#read(source).catch((cause) => {
        const { code, message, field = "path" } = StatorError.from(cause, Code.FailedPrecondition);
        const context = `cannot load the adapter ${quote(name)} from ${quote(path)}`;
        throw new StatorError(code, `${context}: ${message}`, { field, cause });
      });
      const { digest } = adapter;
      if (!this.#byDigest.has(digest)) this.#byDigest.set(digest, adapter);
      const isExpected = !source.digest || source.digest === digest;
      if (isExpected) this.#byName.set(name, { name, digest, path });
      this.#retireUnnamed();
      if (isExpected) return digest;
      const message = `the adapter at ${quote(path)} must have the digest ${quote(source.digest)}, got ${quote(digest)}`;
      throw new StatorError(Code.FailedPrecondition, message, { field: "digest" });
    });
  }

  unload(name: string, signal: AbortSignal = NEVER): Promise<void> {
    return this.#change(signal, async () => {
      if (!this.#byName.delete(name)) throw noSuchAdapter(name);
      this.#retireUnnamed();
    });
  }

  /** Follows an adapter of the server's own, unless its name is taken or there is no room. Tells whether it did. */
  note(name: string, digest: string | undefined): boolean {
    const known = this.#byName.get(name);
    const isUsable = name !== this.model && !faultInSource({ name, path: name });
    if (known ? known.path : !digest || !isUsable || this.#byName.size >= MAX_ADAPTERS) return false;
    if (digest) {
      this.#byName.set(name, { name, digest });
      this.#byDigest.set(digest, { digest });
    } else this.#byName.delete(name);
    this.#retireUnnamed();
    return true;
  }

  /** Frees what the engine's server would otherwise keep. */
  async close(): Promise<void> {
    for (const timer of this.#retiring.values()) clearTimeout(timer);
    await Promise.all([...this.#byDigest.keys()].map((digest) => this.#free(digest)));
  }

  async #read({ path }: AdapterSource): Promise<LoadedAdapter> {
    const { maxLoraSize: maxBytes = DEFAULT_MAX_ADAPTER_BYTES, onProgress } = this.options;
    return this.loader.load(await openAdapter(path, maxBytes, onProgress), maxBytes);
  }

  #change<Result>(signal: AbortSignal, change: () => Promise<Result>): Promise<Result> {
    if (this.#changes.waiting < MAX_WAITING_CHANGES) return this.#changes.run(signal, change);
    throw new StatorError(Code.ResourceExhausted, `${MAX_WAITING_CHANGES} changes of adapters are waiting already`);
  }

  #checkRoom(name: string): void {
    const { maxLoras = MAX_ADAPTERS } = this.options;
    if (!this.#byName.has(name) && this.#byName.size >= maxLoras) {
      const message = `the worker is at its limit of ${maxLoras} adapters (--max-loras), so ${quote(name)} has no room`;
      throw new StatorError(Code.FailedPrecondition, message);
    }
    if (this.#retiring.size > maxLoras) {
      const retryAfterSeconds = GRACE_MS / 1000;
      const message = `${this.#retiring.size} adapters are still being unloaded; try again in ${retryAfterSeconds} s`;
      throw new StatorError(Code.ResourceExhausted, message, { retryAfterSeconds });
    }
  }

  #retireUnnamed(): void {
    const named = new Set(this.entries.map(({ digest }) => digest));
    for (const digest of this.#byDigest.keys()) {
      if (named.has(digest)) {
        clearTimeout(this.#retiring.get(digest));
        this.#retiring.delete(digest);
      } else if (!this.#retiring.has(digest)) {
        // In its turn, since a load that is under way may give it a name again.
        const free = async (): Promise<unknown> => this.#retiring.get(digest) === timer && this.#free(digest);
        const timer: NodeJS.Timeout = setTimeout(() => void this.#changes.run(NEVER, free), GRACE_MS).unref();
        this.#retiring.set(digest, timer);
      }
    }
  }

  async #free(digest: string): Promise<void> {
    const adapter = this.#byDigest.get(digest);
    this.#byDigest.delete(digest);
    this.#retiring.delete(digest);
    await adapter?.free?.();
  }
}
