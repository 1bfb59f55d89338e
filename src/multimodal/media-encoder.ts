import { createHash } from "node:crypto";
import { create } from "@bufbuild/protobuf";
import { LRUCache } from "lru-cache";
import { Mutex } from "../common/mutex.js";
import { invalid } from "../common/stator-error.js";
import { type EncodeResponse, EncodeResponseSchema } from "../gen/stator/v1/encode_pb.js";
import { bytesOf } from "../kv/media-span.js";
import type { DecodeLimits, MediaFrontEnd, MediaKind, PieceResult, PieceRunner } from "./media.js";

/** A vision or audio model, ready to run. */
export interface Modality {
  frontEnd: MediaFrontEnd;
  runner: PieceRunner;
  fingerprint: string;
}

/** Turns files into embeddings or transcripts, and remembers the results by the files' content. */
export class MediaEncoder {
  readonly stats = { encodedFiles: 0, cacheHits: 0 };
  readonly #cache: LRUCache<string, EncodeResponse>;
  /** Pieces wait here and not on the model's thread, so that a cancelled one is never run. */
  readonly #mutex = new Mutex();
  readonly #inFlight = new Map<string, Promise<unknown>>();

  constructor(
    private readonly modalities: readonly Modality[],
    private readonly limits: DecodeLimits,
    cacheBytes: number,
  ) {
    this.#cache = new LRUCache({
      maxSize: cacheBytes,
      sizeCalculation: ({ embeddings, text }) => embeddings.length + 2 * text.length + 256,
    });
  }

  get kinds(): MediaKind[] {
    return this.modalities.flatMap(({ frontEnd }) => frontEnd.kinds);
  }

  async encode(kind: string, data: Uint8Array, signal: AbortSignal): Promise<EncodeResponse> {
    const modality = this.modalities.find(({ frontEnd }) => frontEnd.kinds.includes(kind as MediaKind));
    if (!modality) throw invalid("kind", `must be one of ${this.kinds.join(", ")}`, kind);
    const digest = createHash("sha256").update(`${modality.fingerprint} ${kind}\n`).update(data).digest();
    const key = digest.toString("hex");
    // If the first request for a file is cancelled, the next in line does the work.
    while (this.#inFlight.has(key)) await this.#inFlight.get(key);
    const cached = this.#cache.get(key);
    if (cached) {
      this.stats.cacheHits++;
      return cached;
    }
    const work = this.#compute(modality, kind as MediaKind, data, signal).then((result) => {
      const response = create(EncodeResponseSchema, { ...result, hash: digest.readBigUInt64LE() });
      this.#cache.set(key, response);
      this.stats.encodedFiles++;
      return response;
    });
    this.#inFlight.set(
      key,
      work.catch(() => {}).then(() => this.#inFlight.delete(key)),
    );
    return work;
  }

  async #compute(
    { frontEnd, runner }: Modality,
    kind: MediaKind,
    data: Uint8Array,
    signal: AbortSignal,
  ): Promise<Pick<EncodeResponse, "placeholder" | "text" | "embeddings">> {
    const { placeholder } = frontEnd;
    const { pieces, text } = await frontEnd.prepare(kind, data, this.limits, signal);
    const results: PieceResult[] = [];
    // One at a time, so that a cancel stops the work and a long clip does not hold up a small picture.
    for (const piece of pieces) results.push(await this.#mutex.run(signal, () => runner.run(piece)));
    const transcripts = results.flatMap((result) => result.text?.trim() || []);
    const embeddings = Buffer.concat(
      results.flatMap((result) => (result.embeddings ? bytesOf(result.embeddings) : [])),
    );
    return { placeholder, text: placeholder === "" ? transcripts.join(" ") : text, embeddings };
  }
}
