import { hash } from "node:crypto";
import { z } from "zod";
import { Code, invalid, quote, StatorError } from "../../../common/stator-error.js";
import { listModules, readPeftConfig, readWeights } from "../../../model/lora/read-adapter.js";
import type { AdapterLoader, AdapterWatcher, LoadedAdapter } from "../../engine.js";
import type { EngineHttp } from "../engine-http.js";

/** vLLM tells adapters apart by name, even in its cache, so those that a worker loads are named for their digests. */
const OWN_PREFIX = "stator-";
const LOAD_TIMEOUT_MS = 300_000;

/** An entry of /v1/models. An adapter has a parent, and its path as its root. */
export const ListedModel = z.object({ id: z.string(), root: z.string().nullish(), parent: z.string().nullish() });
export type ListedModel = z.infer<typeof ListedModel>;
const Models = z.object({ data: z.array(ListedModel) });

/** The LoRA adapters of a vLLM server: those that the worker loads there, and those that others have. */
export class VllmLora implements AdapterLoader {
  readonly #own = new Set<string>();
  /** The digests of others' adapters, by name. Their weights are out of sight, so their paths stand for them. */
  #others = new Map<string, string>();
  #watcher: AdapterWatcher | undefined;

  constructor(private readonly http: EngineHttp) {}

  /** What to put in a request's `model`. */
  nameOf(digest: string): string {
    const name = this.#own.has(digest) ? OWN_PREFIX + digest : [...this.#others].find(([, own]) => own === digest)?.[0];
    if (name === undefined) throw new StatorError(Code.Unavailable, `vLLM no longer has the adapter ${quote(digest)}`);
    return name;
  }

  watch(watcher: AdapterWatcher): void {
    this.#watcher = watcher;
    for (const [name, digest] of this.#others) watcher(name, digest);
  }

  update(listed: readonly ListedModel[]): void {
    const before = this.#others;
    const others = listed.filter(({ id, parent }) => parent && !id.startsWith(OWN_PREFIX));
    this.#others = new Map(others.map(({ id, root }) => [id, hash("sha256", JSON.stringify([id, root])).slice(0, 32)]));
    for (const name of new Set([...before.keys(), ...this.#others.keys()])) {
      if (before.get(name) !== this.#others.get(name)) this.#watcher?.(name, this.#others.get(name));
    }
  }

  async load(directory: string): Promise<LoadedAdapter> {
    const { http } = this;
    const config = await readPeftConfig(directory);
    // Most versions ignore these, and would scale such modules wrongly.
    const key = (["rank_pattern", "alpha_pattern"] as const).find((each) => Object.keys(config[each] ?? {}).length > 0);
    if (key) throw invalid(key, "must be empty with vLLM", config[key]);
    const digest = await readWeights(await listModules(directory));
    const name = OWN_PREFIX + digest;
    if (!(await http.json(Models, "/v1/models")).data.some(({ id }) => id === name)) {
      const body = { lora_name: name, lora_path: directory };
      await http.text("/v1/load_lora_adapter", body, AbortSignal.timeout(LOAD_TIMEOUT_MS)).catch(advise);
    }
    this.#own.add(digest);
    const free = async (): Promise<void> => {
      this.#own.delete(digest);
      // Its running requests keep the adapter. A server that does not answer loses nothing by keeping it too.
      await http.text("/v1/unload_lora_adapter", { lora_name: name }).catch(() => {});
    };
    return { digest, free };
  }
}

/** vLLM answers 404 both where it lacks the route and where it cannot see the files. */
function advise(cause: StatorError): never {
  if (cause.code !== Code.NotFound) throw cause;
  const advice = "It needs --enable-lora, VLLM_ALLOW_RUNTIME_LORA_UPDATING=True, and the adapter at the same path";
  throw new StatorError(Code.FailedPrecondition, `${cause.message}. ${advice}`, { cause });
}
