import { create } from "@bufbuild/protobuf";
import { groupBy } from "../../common/group-by.js";
import { Code, invalid, messageOf, quote, StatorError } from "../../common/stator-error.js";
import {
  AdapterService,
  type AdapterStatus,
  AdapterStatusSchema,
  type LoadAdapterRequest,
  type LoadAdapterResponse,
  LoadAdapterResponseSchema,
  type UnloadAdapterResponse,
  UnloadAdapterResponseSchema,
} from "../../gen/stator/v1/adapter_pb.js";
import { ModelInput } from "../../gen/stator/v1/model_card_pb.js";
import type { Peer } from "../../mesh/peer.js";
import { faultInSource, noSuchAdapter } from "../../model/lora/adapter-list.js";
import type { ModelCatalog } from "../../router/model-catalog.js";
import { digestOf } from "../../router/requirements.js";

/** A download may be part of a load. */
const CALL = { timeoutMs: 600_000 };
/** For the registry to bring the workers' new cards. */
const CARD_WAIT_MS = 5000;
const MAX_KEPT = 1024;

/** An adapter that was loaded through this gateway. */
interface Kept {
  request: Pick<LoadAdapterRequest, "name" | "path" | "model" | "digest">;
  asked: WeakSet<Peer>;
  /** Workers whose cards have listed it. */
  holders: WeakSet<Peer>;
  isUnloaded?: boolean;
}

/** Adds and removes adapters on all of a model's workers, and gives those that it added to workers that join later. */
export class MeshAdapters {
  readonly #kept = new Map<string, Kept>();

  constructor(private readonly catalog: ModelCatalog) {
    catalog.changes.listen(() => this.#catchUp());
  }

  list(): AdapterStatus[] {
    const all = this.#workers().flatMap(({ id, instance: { card } }) =>
      card!.adapters.map(({ name, digest }) => ({ name, model: card!.name, digest, id })),
    );
    return [...groupBy(all, ({ name, model, digest }) => `${name} ${digest} ${model}`)]
      .sort(([a], [b]) => a.localeCompare(b))
      .map(([, same]) => create(AdapterStatusSchema, { ...same[0], workerIds: same.map(({ id }) => id).sort() }));
  }

  async load(given: LoadAdapterRequest): Promise<LoadAdapterResponse> {
    const { name, path } = given;
    const model = this.#baseFor(given);
    const request = { name, path, model, digest: given.digest };
    const workers = this.#workers(model);
    if (workers.length === 0)
      throw new StatorError(Code.Unavailable, `${quote(model)} has no ready worker that takes tokens`);
    const { digests, failures } = await this.#change(name, workers, (worker) => loadOn(worker, request));
    const loaded = new Set(digests.values());
    const kept = {
      request: { ...request, digest: [...loaded][0]! },
      asked: new WeakSet(workers),
      holders: new WeakSet(),
    };
    this.#kept.delete(name);
    this.#kept.set(name, kept);
    if (this.#kept.size > MAX_KEPT) this.#kept.delete(this.#kept.keys().next().value!);
    this.#catchUp();
    const adapters = [...loaded].map((digest) => {
      const workerIds = [...digests].flatMap(([{ id }, own]) => (own === digest ? [id] : []));
      return { name, model, digest, workerIds: workerIds.sort() };
    });
    return create(LoadAdapterResponseSchema, { adapters, failures });
  }

  async unload(name: string): Promise<UnloadAdapterResponse> {
    const kept = this.#kept.get(name);
    if (kept) kept.isUnloaded = true;
    const wasKept = this.#kept.delete(name);
    const members = this.catalog.pools.flatMap((pool) => pool.members);
    const workers = members.filter(({ instance }) => digestOf(instance.card!, name));
    if (workers.length === 0 && !wasKept) throw noSuchAdapter(name);
    const { failures } = await this.#change(name, workers, async ({ channel }) => {
      await channel.client(AdapterService).unloadAdapter({ name }, CALL);
      return undefined;
    });
    return create(UnloadAdapterResponseSchema, { failures });
  }

  /** Checks the request, and gives the served name of its base. */
  #baseFor(request: LoadAdapterRequest): string {
    const { catalog } = this;
    const { name } = request;
    const fault = faultInSource(request);
    if (fault) throw invalid(fault.field, fault.rule, request[fault.field]);
    const model = catalog.find(request.model)[0]!.card.name;
    if (request.model && catalog.resolve(request.model) !== model)
      throw invalid("model", "must be a base model, and not an adapter", request.model);
    const isTaken =
      catalog.offered.includes(name) ||
      catalog.aliases.some((alias) => alias.name === name) ||
      this.list().some((adapter) => adapter.name === name && adapter.model !== model);
    if (isTaken) throw invalid("name", "must not be that of a model, an alias or another model's adapter", name);
    return model;
  }

  /** `call` gives the digest that the worker then has under `name`. Throws if every worker fails. */
  async #change<Digest extends string | undefined>(
    name: string,
    workers: readonly Peer[],
    call: (worker: Peer) => Promise<Digest>,
  ): Promise<{ digests: Map<Peer, Digest>; failures: { workerId: string; cause: string }[] }> {
    const [digests, errors] = [new Map<Peer, Digest>(), new Map<Peer, StatorError>()];
    await Promise.all(
      workers.map((worker) =>
        call(worker).then(
          (digest) => digests.set(worker, digest),
          (error) => errors.set(worker, explained(error)),
        ),
      ),
    );
    // A fault in the adapter tells more than a worker that takes none.
    const all = [...errors.values()];
    if (digests.size === 0 && all.length > 0) throw all.find(({ field }) => field) ?? all[0];
    const isShown = ([{ ready, instance }, digest]: [Peer, Digest]): boolean =>
      !ready || digestOf(instance.card!, name) === digest;
    await this.catalog.changes.until(() => [...digests].every(isShown), { timeoutMs: CARD_WAIT_MS });
    return { digests, failures: [...errors].map(([{ id }, error]) => ({ workerId: id, cause: messageOf(error) })) };
  }

  #catchUp(): void {
    for (const [name, { request, asked, holders }] of this.#kept) {
      const workers = this.#workers(request.model);
      const has = ({ instance }: Peer): boolean => digestOf(instance.card!, name) === request.digest;
      // It has been removed or replaced, perhaps through another gateway.
      if (workers.some((worker) => holders.has(worker) && !has(worker))) {
        this.#kept.delete(name);
        continue;
      }
      for (const worker of workers) {
        if (has(worker)) holders.add(worker);
        else if (!asked.has(worker))
          this.#give(worker, request).catch((error) => worker.warn(`${worker.id} lacks the adapter ${name}`, error));
        asked.add(worker);
      }
    }
  }

  async #give(worker: Peer, request: Kept["request"]): Promise<void> {
    const { name } = request;
    const kept = this.#kept.get(name)!;
    await loadOn(worker, request);
    // While it loaded, its card did not have the name, so `unload` passed it by.
    if (kept.isUnloaded && !this.#kept.has(name))
      await worker.channel.client(AdapterService).unloadAdapter({ name }, CALL);
  }

  /** Prefill workers and ranks among them. */
  #workers(model?: string): Peer[] {
    const pools = this.catalog.pools.filter(({ card }) => card.input === ModelInput.TOKENS);
    return pools.flatMap(({ card, members }) =>
      card.name === (model ?? card.name) ? members.filter(({ state }) => state === "ready") : [],
    );
  }
}

async function loadOn({ channel }: Peer, request: Kept["request"]): Promise<string> {
  const { adapters } = await channel.client(AdapterService).loadAdapter(request, CALL);
  return adapters[0]!.digest;
}

/** A worker that has the service names a field in its refusals of an adapter. */
function explained(cause: unknown): StatorError {
  const error = StatorError.from(cause);
  if (error.code !== Code.Unimplemented || error.field) return error;
  return new StatorError(Code.FailedPrecondition, "the worker does not serve AdapterService", { cause });
}
