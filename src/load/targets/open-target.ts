import { z } from "zod";
import { Code, invalid, messageOf, quote, StatorError } from "../../common/stator-error.js";
import { Health } from "../../gen/health/v1/health_pb.js";
import { gatewaySecurity } from "../../mesh/gateway-client.js";
import { GrpcChannel } from "../../rpc/grpc-channel.js";
import { grpcSender } from "./grpc-target.js";
import { HttpApi } from "./http-api.js";
import { openAiSender } from "./openai-target.js";
import { RequestFailure, type Target } from "./target.js";

export interface TargetOptions {
  model?: string | undefined;
  apiKey?: string | undefined;
  /** PEM certificates to trust for https and grpcs, in place of the usual ones. */
  ca?: string | undefined;
}

const CONNECT_TIMEOUT_MS = 10_000;
/** A server under load can be slow to answer a ping, and the run has its own timeout. */
const PEER_TIMEOUT_MS = 120_000;

const listedModel = z.object({ id: z.string(), alias_of: z.string().nullish(), kinds: z.array(z.string()).nullish() });
const modelList = z.object({ data: z.array(listedModel) });
const meshState = z.object({
  instances: z.array(z.object({ model: z.string().nullish(), engine: z.string().optional() })),
});

/** Fails if nothing answers at `text`, so that a mistake costs one message and not a run of errors. */
export function openTarget(text: string, options: TargetOptions): Promise<Target> {
  const url = URL.parse(text.includes("://") ? text : `http://${text}`);
  // Either could put a secret in a report.
  if (url?.username || url?.password || url?.search) {
    throw invalid("url", "must have no user, password or query (give an API key on its own)", url.host);
  }
  if (url?.protocol === "http:" || url?.protocol === "https:") return openHttp(url, options);
  if ((url?.protocol === "grpc:" || url?.protocol === "grpcs:") && url.port) return openGrpc(url, options);
  throw invalid("url", "must be an http or https URL, or grpc://HOST:PORT", text);
}

async function openHttp({ origin, pathname }: URL, { model, apiKey, ca }: TargetOptions): Promise<Target> {
  const given = pathname.replace(/\/+$/, "").replace(/(\/chat)?\/completions$/, "");
  const basePath = /\/v\d/.test(given) ? given : `${given}/v1`;
  const url = origin + basePath;
  const api = new HttpApi(origin, basePath, { apiKey, ca });
  try {
    const models = await listModels(api).catch((cause) => {
      // A server needs no list of models if the model is named. It does have to be there, and to let us in.
      const answered = cause instanceof RequestFailure || cause instanceof SyntaxError;
      const kind = cause instanceof RequestFailure ? `${cause.kind} ` : "";
      if (model && answered && kind !== "HTTP 401 ") return [];
      throw new StatorError(Code.Unavailable, `cannot read ${url}/models: ${kind}${quote(messageOf(cause))}`, {
        cause,
      });
    });
    const chosen = model ?? onlyModel(models, url);
    const engines = await enginesOf(api, chosen);
    return { url, model: chosen, engines, send: openAiSender(api, chosen), close: () => api.close() };
  } catch (error) {
    await api.close();
    throw error;
  }
}

async function openGrpc({ protocol, host }: URL, { model, apiKey, ca }: TargetOptions): Promise<Target> {
  const url = `${protocol}//${host}`;
  const tls = protocol === "grpcs:" && { ca };
  const channel = new GrpcChannel(host, { peerTimeoutMs: PEER_TIMEOUT_MS, security: gatewaySecurity({ apiKey, tls }) });
  // A public port answers HTTP as well. A mesh port does not, and then the server chooses the model.
  const api = new HttpApi(`${tls ? "https" : "http"}://${host}`, "/v1", { apiKey, ca });
  try {
    await checkReachable(channel, url);
    const models = await listModels(api).catch((cause) => {
      if (!(cause instanceof RequestFailure && cause.kind === "HTTP 401")) return undefined;
      throw new StatorError(Code.Unauthenticated, `cannot use ${url}: ${quote(cause.message)}`, { cause });
    });
    const chosen = model ?? (models ? onlyModel(models, url) : "");
    const engines = models ? await enginesOf(api, chosen) : [];
    return { url, model: chosen, engines, ...grpcSender(channel, url, chosen) };
  } catch (error) {
    channel.close();
    throw error;
  } finally {
    await api.close();
  }
}

async function checkReachable(channel: GrpcChannel, url: string): Promise<void> {
  try {
    await channel.client(Health).check({}, { timeoutMs: CONNECT_TIMEOUT_MS });
  } catch (cause) {
    if (StatorError.from(cause).code === Code.Unimplemented) return;
    throw new StatorError(Code.Unavailable, `cannot reach ${url}: ${messageOf(cause)}`, { cause });
  }
}

async function listModels(api: HttpApi): Promise<string[]> {
  const listed = modelList.safeParse(await api.get("/models")).data?.data ?? [];
  return listed
    .filter(
      ({ alias_of, kinds }) => !alias_of && (kinds?.some((kind) => ["chat", "completions"].includes(kind)) ?? true),
    )
    .map(({ id }) => id);
}

function onlyModel(models: readonly string[], url: string): string {
  if (models.length === 1) return models[0]!;
  const served = models.length === 0 ? "no model" : `${models.length} models, ${quote(models)}`;
  throw new StatorError(Code.InvalidArgument, `${url} lists ${served}: name the model to load`, { field: "model" });
}

/** Other servers have no such route. */
async function enginesOf(api: HttpApi, model: string): Promise<string[]> {
  const instances = meshState.safeParse(await api.get("/mesh").catch(() => undefined)).data?.instances ?? [];
  const mayBeAlias = instances.length > 0 && !instances.some((instance) => instance.model === model);
  const listed = mayBeAlias && (await api.get(`/models/${encodeURIComponent(model)}`).catch(() => undefined));
  const served = listedModel.safeParse(listed).data?.alias_of ?? model;
  return [...new Set(instances.flatMap((instance) => (instance.model === served && instance.engine) || []))];
}
