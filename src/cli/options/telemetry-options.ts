import { z } from "zod";
import { invalid } from "../../common/stator-error.js";
import type { Logger } from "../../telemetry/logger.js";
import { tracing } from "../../telemetry/tracing.js";
import { inGroup, option, port, type Values } from "./option-spec.js";

const isHttpUrl = (text: string): boolean => /^https?:\/\//.test(text) && URL.canParse(text);

export const TELEMETRY_OPTIONS = inGroup("telemetry", {
  metricsPort: option(
    port.optional(),
    "port",
    "serve /metrics, /health and /live over plain HTTP on this port; 0 is any",
  ),
  otlpEndpoint: option(
    z.string().refine(isHttpUrl, "must be an http or https URL").optional(),
    "url",
    "send traces to this OTLP/HTTP collector (default: OTEL_EXPORTER_OTLP_ENDPOINT)",
    { credentialsIn: "OTEL_EXPORTER_OTLP_HEADERS" },
  ),
  traceRatio: option(
    z.number().min(0).max(1).default(1),
    "share",
    "the share of requests with no traceparent to trace",
  ),
});

export async function startTracing(
  role: string,
  values: Values<typeof TELEMETRY_OPTIONS>,
  logger: Logger,
): Promise<void> {
  const endpoint = values.otlpEndpoint ?? process.env.OTEL_EXPORTER_OTLP_ENDPOINT;
  if (!endpoint || process.env.OTEL_SDK_DISABLED === "true") return;
  if (!isHttpUrl(endpoint)) throw invalid("OTEL_EXPORTER_OTLP_ENDPOINT", "must be an http or https URL", endpoint);
  const { createOtlpTracer } = await import("../../telemetry/otlp-tracer.js");
  tracing.tracer = createOtlpTracer({ endpoint, sampleRatio: values.traceRatio, role, logger });
}
