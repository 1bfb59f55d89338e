import { createHash } from "node:crypto";
import type { HandlerContext } from "@connectrpc/connect";
import { onAbort } from "../common/abort.js";
import { Code, messageOf, StatorError } from "../common/stator-error.js";
import { type EncodeRequest, type EncodeResponse, EncodeService } from "../gen/stator/v1/encode_pb.js";
import { ModelInput } from "../gen/stator/v1/model_card_pb.js";
import { Role } from "../gen/stator/v1/register_pb.js";
import type { Mesh } from "../mesh/mesh.js";
import type { ListenOptions, Service } from "../mesh/service.js";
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
export class Encoder {
  service!: Service;
  loading = true;
  #encoder: MediaEncoder | undefined;

  private constructor(
    private readonly mesh: Mesh,
    private readonly options: EncoderOptions,
  ) {}

  /** Opens the port, so that health checks are answered while the model loads. */
  static async listen(mesh: Mesh, options: EncoderOptions): Promise<Encoder> {
    const encoder = new Encoder(mesh, options);
    const stats = (): Record<string, number> => ({ ...encoder.#encoder?.stats });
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

  /** Loads the models and serves them until the service has drained. A failure is told to the mesh, then thrown. */
  async run(onListed?: () => void): Promise<void> {
    const { service, options } = this;
    const modalities: Modality[] = [];
    try {
      const { name, models } = await prepareMediaModels(options);
      const session = { threads: options.threads, spin: options.spin };
      for (const model of models)
        modalities.push({ ...model, runner: await startThreadedRunner({ converted: model.converted, session }) });
      this.loading = false;
      this.#announce(options.servedModelName ?? name, modalities, onListed);
      await service.closed;
    } catch (error) {
      this.loading = false;
      await service.fail(options.servedModelName ?? options.model, messageOf(error));
      throw StatorError.from(error);
    } finally {
      await Promise.all(modalities.map(({ runner }) => runner.close()));
    }
  }

  #announce(name: string, modalities: readonly Modality[], onListed?: () => void): void {
    const { service } = this;
    this.#encoder = new MediaEncoder(modalities, this.options.limits, this.options.cacheBytes);
    const { kinds } = this.#encoder;
    const fingerprint = createHash("sha256")
      .update(modalities.map((sense) => sense.fingerprint).join())
      .digest("hex")
      .slice(0, 32);
    void service
      .announce({ name, media: kinds.map(mediaKindOf), input: ModelInput.TEXT, fingerprint, engine: "onnx" })
      .then(() => {
        if (!service.health.serving) return;
        this.mesh.logger.info({ address: service.address, media: kinds.join() }, `${service.id} serves ${name}`);
        onListed?.();
      });
  }

  async #encode(
    { kind, data }: EncodeRequest,
    { signal: callSignal, requestHeader }: HandlerContext,
  ): Promise<EncodeResponse> {
    if (!this.#encoder) throw new StatorError(Code.Unavailable, `${this.service.id} has not loaded its model`);
    const request = this.service.requests.begin();
    onAbort(callSignal, () => request.end(new StatorError(Code.Canceled, "the caller left")));
    const span = tracing.tracer?.start("encode", traceparentOf(requestHeader), { "stator.media": mediaName(kind) });
    return this.#encoder.encode(mediaName(kind), data, request.signal).finally(() => {
      request.end();
      span?.end();
    });
  }
}

function refuseToGenerate(): never {
  throw new StatorError(Code.Unimplemented, "an encoder only encodes: call EncodeService, or call a gateway");
}
