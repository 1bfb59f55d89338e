import { withAbortScope } from "../common/abort.js";
import { Code, messageOf, quote, StatorError } from "../common/stator-error.js";
import { ModelFileService } from "../gen/stator/v1/model_file_pb.js";
import type { Peer } from "../mesh/peer.js";
import { TextModel } from "../prompt/text-model.js";
import type { WorkerPool } from "../router/worker-pool.js";
import { hubTextFiles, receiveTextFiles, type TextFiles } from "../tokenizer/text-files.js";

const FETCH_TIMEOUT_MS = 30_000;
/** Keeps a broken tokenizer from being fetched and parsed for every request. */
const RETRY_AFTER_MS = 1000;

/** Each pool's tokenizer and template, fetched once and kept for as long as the pool is. */
export class Tokenizers {
  readonly #loads = new WeakMap<WorkerPool, Promise<TextModel>>();

  of(pool: WorkerPool): Promise<TextModel> {
    let load = this.#loads.get(pool);
    if (!load) {
      load = fetchFiles(pool)
        .then((files) => TextModel.load(files))
        .catch((cause) => {
          setTimeout(() => this.#loads.delete(pool), RETRY_AFTER_MS).unref();
          const message = `cannot load the tokenizer of ${quote(pool.card.name)}: ${messageOf(cause)}`;
          throw new StatorError(Code.Unavailable, message, { cause });
        });
      this.#loads.set(pool, load);
    }
    return load;
  }
}

async function fetchFiles(pool: WorkerPool): Promise<TextFiles> {
  // In an interchange group only some may have the files, and those spare the gateway the hub.
  const hasFiles = ({ instance }: Peer): boolean => instance.card!.tokenizer!.source.case === "workerDigest";
  const { source } = pool.card.tokenizer!;
  if (source.case === "hubId" && !pool.ready.some(hasFiles)) return hubTextFiles(source.value);
  let lastError: unknown = new Error("it has no ready worker");
  const tried = new Set<Peer>();
  // The pool is read again after each failure, since workers come and go meanwhile.
  const next = (): Peer | undefined => pool.ready.find((peer) => hasFiles(peer) && !tried.has(peer));
  for (let peer = next(); peer; peer = next()) {
    tried.add(peer);
    try {
      return await fetchFromWorker(peer);
    } catch (error) {
      lastError = error;
    }
  }
  throw lastError;
}

function fetchFromWorker(peer: Peer): Promise<TextFiles> {
  return withAbortScope(undefined, async ({ signal }) => {
    const client = peer.channel.client(ModelFileService);
    return receiveTextFiles(client.getTokenizerFiles({}, { signal, timeoutMs: FETCH_TIMEOUT_MS }), peer.id);
  });
}
