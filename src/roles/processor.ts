import { REMOTE_PREFILL_OPTIONS, remotePrefillOf } from "../cli/options/disaggregation.js";
import { PROCESSOR_MEDIA_OPTIONS } from "../cli/options/media-options.js";
import { option, text, type Values } from "../cli/options/option-spec.js";
import { GATEWAY_OPTIONS, SERVER_OPTIONS, WORKER_OPTIONS } from "../cli/options/options.js";
import { Code, StatorError } from "../common/stator-error.js";
import { formatEndpoint, parseEndpoint } from "../discovery/endpoint.js";
import { Gateway } from "../gateway/gateway.js";
import { ModelInput } from "../gen/stator/v1/model_card_pb.js";
import { Role } from "../gen/stator/v1/register_pb.js";
import type { Mesh } from "../mesh/mesh.js";
import type { Service } from "../mesh/service.js";
import { openCheckpoint } from "../model/checkpoint.js";
import { Processor } from "../multimodal/processor.js";
import { PromptTemplate } from "../multimodal/prompt-template.js";
import { ModelCatalog } from "../router/model-catalog.js";
import { WorkerPool } from "../router/worker-pool.js";
import type { GenerateHandler } from "../rpc/generate/types.js";
import { modelBinding } from "../rpc/models.js";
import { createProgressDisplay } from "../telemetry/progress-display.js";
import { type ModelServer, runModelServer } from "./model-server.js";
import { endpointOf, listenOptions, withMesh } from "./server-setup.js";

const MAX_REDIRECTS = 3;
const { router, prefillWeight, queueWeight, peerTimeout, maxRequests, maxFailovers, failoverTimeout } = GATEWAY_OPTIONS;

export const PROCESSOR_ROUTING_OPTIONS = {
  router,
  prefillWeight,
  queueWeight,
  peerTimeout,
  maxFailovers,
  failoverTimeout,
  stallTimeout: GATEWAY_OPTIONS.stallTimeout,
  ...REMOTE_PREFILL_OPTIONS,
};

export const PROCESSOR_COMMAND_OPTIONS = {
  model: option(text.optional(), "id|folder", "the model to serve (default: that of the first encoder)", {
    group: "model",
  }),
  servedModelName: WORKER_OPTIONS.servedModelName,
  endpoint: { ...WORKER_OPTIONS.endpoint, help: "where it registers (default: dyn://NAMESPACE.processor.generate)" },
  downstreamEndpoint: option(text.optional(), "dyn://…", "the encoders (default: dyn://NAMESPACE.encoder.generate)", {
    group: "network",
  }),
  ...PROCESSOR_MEDIA_OPTIONS,
  maxRequests,
  ...PROCESSOR_ROUTING_OPTIONS,
  ...SERVER_OPTIONS,
};
type ProcessorValues = Values<typeof PROCESSOR_COMMAND_OPTIONS>;

/** A processor is a gateway to one model's workers, whose prompts have media in them. */
export async function openProcessor(mesh: Mesh, values: ProcessorValues): Promise<ModelServer> {
  const template = values.promptTemplate === undefined ? undefined : new PromptTemplate(values.promptTemplate);
  const endpoint = parseEndpoint(endpointOf(values, "processor"));
  const downstream = parseEndpoint(values.downstreamEndpoint ?? `${endpoint.namespace}.encoder.generate`);
  const limits = { maxFailovers: values.maxFailovers, failoverTimeoutMs: values.failoverTimeout * 1000 };
  const processor = new Processor(mesh.peers(downstream.namespace), {
    ...limits,
    logger: mesh.logger,
    template,
    endpoint: formatEndpoint(downstream),
    model:
      values.servedModelName ??
      (values.model &&
        (await openCheckpoint(values.model, { weights: false, onProgress: createProgressDisplay() })).name),
    fetch: {
      maxBytes: values.mediaMaxBytes,
      maxRedirects: MAX_REDIRECTS,
      timeoutMs: values.mediaTimeout * 1000,
      allowPrivate: values.allowPrivateMedia,
      fileRoot: values.mediaRoot,
    },
  });

  let catalog: ModelCatalog | undefined;
  let gateway: Gateway | undefined;
  const started = (): Gateway => {
    if (!gateway) throw new StatorError(Code.Unavailable, "the processor is waiting for an encoder");
    return gateway;
  };
  const generate: GenerateHandler = (start, context) => started().generate(start, context);
  // Only a processor knows how many tokens a file takes, so gateways ask it.
  const models = modelBinding({
    get requests() {
      return service.requests;
    },
    models: () => catalog?.list() ?? [],
    tokenize: (...asked) => started().tokenize(...asked),
    detokenize: (...asked) => started().detokenize(...asked),
  });
  const listen = {
    ...listenOptions(values, 0),
    role: Role.PROCESSOR,
    maxRequests: values.maxRequests,
    services: [models],
  };
  const service: Service = await mesh.listen(formatEndpoint(endpoint), Processor.scoped(generate), listen);

  async function run(onListed: () => void): Promise<void> {
    const draining = new AbortController();
    void service.draining.then(() => draining.abort());
    mesh.logger.info({}, `${service.id} is waiting for an encoder at ${formatEndpoint(downstream)}`);
    const card = await processor.awaitEncoder(draining.signal);
    if (!card) return service.drain();
    catalog = new ModelCatalog(
      mesh.peers(endpoint.namespace),
      (workerCard) => new WorkerPool(workerCard, values),
      ({ name, input }) => name === card.name && input === ModelInput.TOKENS,
    );
    const parts = { id: service.id, catalog, logger: mesh.logger, encodeMediaPrompt: processor.encodePrompt };
    gateway = new Gateway(parts, {
      ...limits,
      stallTimeoutMs: values.stallTimeout * 1000,
      remotePrefill: remotePrefillOf(values),
    });
    service.metrics.push(...gateway.monitor.metrics("stator_processor"));
    void service.announce(card).then(() => {
      if (!service.health.serving) return;
      mesh.logger.info({ address: service.address }, `${service.id} serves ${card.name}`);
      onListed();
    });
    await service.closed;
    catalog.close();
  }
  return { service, loading: false, run };
}

export function runProcessor(values: ProcessorValues): Promise<void> {
  return withMesh("processor", values, async (mesh) => runModelServer(await openProcessor(mesh, values)));
}
