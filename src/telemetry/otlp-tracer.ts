import {
  defaultTextMapGetter,
  type Span as OtelSpan,
  ROOT_CONTEXT,
  SpanKind,
  SpanStatusCode,
  trace,
} from "@opentelemetry/api";
import { setGlobalErrorHandler, W3CTraceContextPropagator } from "@opentelemetry/core";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-proto";
import { detectResources, envDetector, resourceFromAttributes } from "@opentelemetry/resources";
import {
  BatchSpanProcessor,
  ParentBasedSampler,
  TraceIdRatioBasedSampler,
  TracerProvider,
} from "@opentelemetry/sdk-trace";
import { settlesWithin } from "../common/abort.js";
import { messageOf } from "../common/stator-error.js";
import type { Logger } from "./logger.js";
import { Reminder } from "./reminder.js";
import type { Span, Tracer } from "./tracing.js";

const EXPORT_INTERVAL_MS = 1000;
/** Past this many unsent spans, new ones are dropped. */
const MAX_QUEUED_SPANS = 8192;
const CLOSE_TIMEOUT_MS = 2000;

export interface OtlpOptions {
  /** The collector's base URL for OTLP over HTTP. */
  endpoint: string;
  /** The share of new traces to keep. A request that comes with a `traceparent` follows that. */
  sampleRatio: number;
  role: string;
  logger: Logger;
}

/** Import it only when tracing is on: the SDK takes time and memory to load. */
export function createOtlpTracer({ endpoint, sampleRatio, role, logger }: OtlpOptions): Tracer {
  const exporter = new OTLPTraceExporter({ url: `${endpoint.replace(/\/+$/, "")}/v1/traces` });
  const provider = new TracerProvider({
    resource: resourceFromAttributes({ "service.name": `stator-${role}`, "process.pid": process.pid }).merge(
      detectResources({ detectors: [envDetector] }),
    ),
    sampler: new ParentBasedSampler({ root: new TraceIdRatioBasedSampler(sampleRatio) }),
    spanProcessors: [
      new BatchSpanProcessor({ exporter, scheduledDelayMillis: EXPORT_INTERVAL_MS, maxQueueSize: MAX_QUEUED_SPANS }),
    ],
  });
  const reminder = new Reminder();
  setGlobalErrorHandler((error) => {
    if (reminder.isDue("export")) logger.warn({ cause: messageOf(error) }, "cannot send traces");
  });
  const tracer = provider.getTracer("stator");
  const propagator = new W3CTraceContextPropagator();

  function wrap(span: OtelSpan): Span {
    const { traceId, spanId, traceFlags } = span.spanContext();
    return {
      traceparent: `00-${traceId}-${spanId}-${traceFlags.toString(16).padStart(2, "0")}`,
      child: (name, attributes = {}) => wrap(tracer.startSpan(name, { attributes }, trace.setSpan(ROOT_CONTEXT, span))),
      set: (attributes) => void span.setAttributes(attributes),
      end(failure) {
        if (!span.isRecording()) return;
        if (failure) span.setStatus({ code: SpanStatusCode.ERROR, message: failure });
        span.end();
      },
    };
  }

  return {
    start(name, traceparent, attributes = {}) {
      const parent = propagator.extract(ROOT_CONTEXT, { traceparent }, defaultTextMapGetter);
      return wrap(tracer.startSpan(name, { kind: SpanKind.SERVER, attributes }, parent));
    },
    async close() {
      await settlesWithin(
        provider.shutdown().catch(() => {}),
        CLOSE_TIMEOUT_MS,
      );
    },
  };
}
