import { X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import { Agent, fetch } from "undici";
import { z } from "zod";
import { Code, invalid, messageOf, StatorError } from "../../common/stator-error.js";
import { bearerHeaders, type GatewayAccess } from "../../mesh/gateway-client.js";
import { inGroup, option, text, type Values } from "./option-spec.js";

const TIMEOUT_MS = 5000;
/** A change may first have to ask the hub for a model's size. */
const CHANGE_TIMEOUT_MS = 60_000;
const ErrorReply = z.object({ error: z.object({ message: z.string() }) });

export const CLIENT_ACCESS_OPTIONS = inGroup("client", {
  apiKey: option(text.optional(), "key", "sent as a bearer token", { secret: true }),
  tlsCa: option(text.optional(), "path", "PEM certificates to trust for the public port, in place of the usual ones"),
});

/** For a command that calls a public port. */
export const GATEWAY_URL_OPTIONS = inGroup("client", {
  url: option(text.optional(), "url", "a gateway's public port (default: http://127.0.0.1:8000)"),
  ...CLIENT_ACCESS_OPTIONS,
});
export type GatewayUrlValues = Values<typeof GATEWAY_URL_OPTIONS>;

/** Where the gateway is, and how to be let in. --url may have any path, or be HOST:PORT, which with a CA means TLS. */
export function gatewayOf(values: GatewayUrlValues): { origin: string; address: string } & GatewayAccess {
  const { url: given = "127.0.0.1:8000", apiKey, tlsCa } = values;
  const withScheme = given.includes("://") ? given : `${tlsCa ? "https" : "http"}://${given}`;
  const url = URL.canParse(withScheme) ? new URL(withScheme) : undefined;
  if (url?.protocol !== "http:" && url?.protocol !== "https:") {
    throw invalid("--url", "must be an http or https URL, or HOST:PORT", given);
  }
  const isSecure = url.protocol === "https:";
  if (tlsCa && !isSecure) throw invalid("--url", "must be an https URL with --tls-ca", url.origin);
  const address = `${url.hostname}:${url.port || (isSecure ? 443 : 80)}`;
  return { origin: url.origin, address, apiKey, tls: isSecure && { ca: readCa(tlsCa) } };
}

export function readCa(path: string | undefined): string | undefined {
  if (path === undefined) return undefined;
  try {
    const pem = readFileSync(path, "utf8");
    new X509Certificate(pem);
    return pem;
  } catch (cause) {
    const message = `--tls-ca ${path} must hold certificates in PEM: ${messageOf(cause)}`;
    throw new StatorError(Code.InvalidArgument, message, { cause });
  }
}

/** A refused key is UNAUTHENTICATED or PERMISSION_DENIED, and any other failure to read is UNAVAILABLE. A `body` is posted. */
export async function fetchGatewayJson(
  values: GatewayUrlValues,
  path: string,
  body?: object,
  method = "POST",
): Promise<unknown> {
  const { origin, apiKey, tls } = gatewayOf(values);
  const headers = bearerHeaders(apiKey);
  const dispatcher = new Agent({ connect: typeof tls === "object" ? tls : {} });
  const post = body && {
    method,
    body: JSON.stringify(body),
    headers: { ...headers, "content-type": "application/json" },
  };
  const signal = AbortSignal.timeout(body ? CHANGE_TIMEOUT_MS : TIMEOUT_MS);
  let refusal: string;
  try {
    const response = await fetch(origin + path, { headers, dispatcher, signal, ...post });
    if (response.ok) return await response.json();
    if (response.status === 403) throw new StatorError(Code.PermissionDenied, "this API key may not see mesh state");
    const reason = apiKey ? "the API key is not valid" : "it needs an API key; give --api-key or set STATOR_API_KEY";
    if (response.status === 401) throw new StatorError(Code.Unauthenticated, reason);
    if (!body) throw new Error(`it answered ${response.status}`);
    refusal = ErrorReply.parse(await response.json()).error.message;
  } catch (cause) {
    const message = `cannot read ${origin}${path}: ${messageOf((cause as Error).cause ?? cause)}`;
    throw new StatorError(StatorError.from(cause, Code.Unavailable).code, message, { cause });
  } finally {
    await dispatcher.destroy();
  }
  throw new StatorError(Code.FailedPrecondition, refusal);
}
