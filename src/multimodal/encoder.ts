import { createHash } from "node:crypto";
import type { HandlerContext } from "@connectrpc/connect";
import { onAbort } from "../common/abort.js";
import { Code, StatorError } from "../common/stator-error.js";
import { type EncodeRequest, type EncodeResponse, EncodeService } from "../gen/stator/v1/encode_pb.js";
import { ModelInput } from "../gen/stator/v1/model_card_pb.js";
import { Role } from "../gen/stator/v1/register_pb.js";
import type { Mesh } from "../mesh/mesh.js";
import { ModelHost } from "../mesh/model-host.js";
import type { ListenOptions } from "../mesh/service.js";
import { mediaKindOf, mediaName } from "../request/chat-media.js";
import { bind } from "../rpc/service-binding.js";
import { traceparentOf } from "../rpc/trace-header.js";
import { metricsOfStats } from "../telemetry/metrics.js";
import { tracing } from "../telemetry/tracing.js";
import type { DecodeLimits } from "./media.js";
import { MediaEncoder, type Modality } from "./media-encoder.js";
import { type MediaModelOptions, prepareMediaModels } from "./media-models.js";
import { startThreadedRunner } from "./threaded-runner.js";

/** Each may hold a decoded file, of tens of megabytes, while it waits for the model. */
const MAX_OPEN_FILES = 16;

const ENCODER_METRICS: [string, string, string][] = [
  ["encodedFiles", "stator_encoder_files_total", "Files that were encoded."],
  ["cacheHits", "stator_encoder_cache_hits_total", "Files whose embeddings were cached."],
];

export interface EncoderOptions extends MediaModelOptions {
  endpoint: string;
  servedModelName?: string | undefined;
  threads: number;
  spin: boolean;
  limits: DecodeLimits;
  cacheBytes: number;
  listen: ListenOptions;
}

/** The encoder role: a model's media towers behind EncodeService. */
export class Encoder extends ModelHost<MediaEncoder> {
  readonly #modalities: Modality[] = [];

  private constructor(
    mesh: Mesh,
    private readonly options: EncoderOptions,
  ) {
    super(mesh, { name: options.servedModelName ?? options.model });
  }

  static async listen(mesh: Mesh, options: EncoderOptions): Promise<Encoder> {
    const encoder = new Encoder(mesh, options);
    const stats = (): Record<string, number> => ({ ...encoder.loaded?.stats });
    encoder.service = await mesh.listen(options.endpoint, refuseToGenerate, {
      ...options.listen,
      role: Role.ENCODER,
      maxRequests: MAX_OPEN_FILES,
      services: [bind(EncodeService, { encode: (request, context) => encoder.#encode(request, context) })],
      stats,
    });
    encoder.service.metrics.push(...metricsOfStats(stats, ENCODER_METRICS));
    return encoder;
  }

  protected async load(): Promise<void> {
    const { servedModelName, threads, spin, limits, cacheBytes } = this.options;
    const warn = (message: string): void => this.mesh.logger.warn({}, message);
    const { name, models } = await prepareMediaModels({ ...this.options, warn });
    for (const model of models) {
      const runner = await startThreadedRunner({ ...model.converted, session: { threads, spin } });
      this.#modalities.push({ ...model, runner });
    }
    this.loaded = new MediaEncoder(this.#modalities, limits, cacheBytes);
    const { kinds } = this.loaded;
    const fingerprints = models.map((model) => model.fingerprint).join();
    const fingerprint = createHash("sha256").update(fingerprints).digest("hex").slice(0, 32);
    const card = { media: kinds.map(mediaKindOf), input: ModelInput.TEXT, fingerprint, engine: "onnx" };
    this.announce({ ...card, name: servedModelName ?? name }, { media: kinds.join() });
  }

  protected async unload(): Promise<void> {
    await Promise.all(this.#modalities.map(({ runner }) => runner.close()));
  }

  async #encode(
    { kind, data }: EncodeRequest,
    { signal: callSignal, requestHeader }: HandlerContext,
  ): Promise<EncodeResponse> {
    const encoder = this.ready;
    const request = this.service.requests.begin();
    onAbort(callSignal, () => request.end(new StatorError(Code.Canceled, "the caller left")));
    const span = tracing.tracer?.start("encode", traceparentOf(requestHeader), { "stator.media": mediaName(kind) });
    return encoder.encode(mediaName(kind), data, request.signal).finally(() => {
      request.end();
      span?.end();
    });
  }
}

function refuseToGenerate(): never {
  throw new StatorError(Code.Unimplemented, "an encoder only encodes: call EncodeService, or call a gateway");
}
