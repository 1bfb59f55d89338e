import { create } from "@bufbuild/protobuf";
import { Code, invalid, quote, StatorError } from "../../common/stator-error.js";
import { AdapterService } from "../../gen/stator/v1/adapter_pb.js";
import { type Adapter, AdapterSchema } from "../../gen/stator/v1/model_card_pb.js";
import { type AdapterSource, parseAdapters } from "../../model/lora/adapter-list.js";
import { bind, type ServiceBinding } from "../../rpc/service-binding.js";
import type { Logger } from "../../telemetry/logger.js";
import type { LoadedModel } from "../engines/definition.js";
import { type AdapterOptions, AdapterSet } from "./adapter-set.js";

/** A worker's side of AdapterService. It carries the adapters over when an outside engine is loaded again. */
export class WorkerAdapters {
  readonly binding: ServiceBinding = bind(AdapterService, {
    loadAdapter: async (request, { signal }) => {
      const set = this.#changeable;
      const { name, path, model } = request;
      if (model && model !== set.model) throw invalid("model", `must be ${set.model}`, model);
      const digest = await set.load(request, signal);
      this.worker.logger.info({ path, digest }, `loaded the adapter ${name}`);
      this.worker.onChange();
      return { adapters: [{ name, model: set.model, digest, workerIds: [this.worker.id()] }] };
    },
    unloadAdapter: async ({ name }, { signal }) => {
      await this.#changeable.unload(name, signal);
      this.worker.logger.info({}, `unloaded the adapter ${name}`);
      this.worker.onChange();
      return {};
    },
    listAdapters: () => ({
      adapters: this.listed.map(({ name, digest }) => ({
        name,
        digest,
        model: this.#set!.model,
        workerIds: [this.worker.id()],
      })),
    }),
  });
  #set: AdapterSet | undefined;
  /** What the last engine had, once it has gone. */
  #carried: AdapterSource[] | undefined;

  constructor(
    private readonly options: AdapterOptions,
    private readonly worker: { id(): string; logger: Logger; onChange(): void },
  ) {}

  /** For the card. */
  get listed(): Adapter[] {
    return this.#set?.entries.map(({ name, digest }) => create(AdapterSchema, { name, digest })) ?? [];
  }

  /** Loads the adapters that the model starts with. */
  async open({ card, engine: { adapterLoader } }: LoadedModel): Promise<AdapterSet | undefined> {
    // A chat with media takes another way to the model, which serves only the base's name.
    if (!adapterLoader || card.media.length > 0) return void refuseAdapters(this.options, card.name);
    const set = new AdapterSet(card.name, adapterLoader, this.options);
    for (const source of this.#carried ?? parseAdapters(this.options.lora)) {
      await set.load(source).catch((error) => {
        // Files that have gone since are no reason to stop serving the rest.
        if (!this.#carried) throw error;
        this.worker.logger.warn({}, error.message);
      });
    }
    this.#set = set;
    adapterLoader.watch?.((name, digest) => this.#set === set && set.note(name, digest) && this.worker.onChange());
    return set;
  }

  async close(): Promise<void> {
    const set = this.#set;
    if (!set) return;
    this.#set = undefined;
    this.#carried = set.entries.flatMap(({ path, ...entry }) => (path ? [{ ...entry, path }] : []));
    await set.close();
  }

  get #changeable(): AdapterSet {
    if (this.options.maxLoras === undefined)
      throw new StatorError(Code.FailedPrecondition, "the worker's adapters are fixed: start it with --max-loras");
    if (!this.#set) throw new StatorError(Code.Unavailable, `${this.worker.id()} has not loaded its model`);
    return this.#set;
  }
}

export function wantsAdapters({ lora, maxLoras }: AdapterOptions): boolean {
  return lora !== undefined || maxLoras !== undefined;
}

/** For a model that can have none. */
export function refuseAdapters(options: AdapterOptions, model: string): void {
  if (!wantsAdapters(options)) return;
  const message = `--lora and --max-loras need a model that generates from text alone, and ${quote(model)} is not one`;
  throw new StatorError(Code.InvalidArgument, message, { field: "--lora" });
}
