import { readFileSync } from "node:fs";
import { createSecureContext, type SecureContext } from "node:tls";
import { Code, invalid, messageOf, StatorError } from "../../common/stator-error.js";

/** A token file is read again when its last reading is this old, since Nomad and Vault replace tokens. */
const TOKEN_FILE_TTL_MS = 1000;

export interface ConsulOptions {
  /** Defaults to what is in CONSUL_HTTP_TOKEN_FILE, or else to CONSUL_HTTP_TOKEN. */
  consulToken?: string | undefined;
  /** Default to CONSUL_CACERT, CONSUL_CLIENT_CERT, CONSUL_CLIENT_KEY and CONSUL_TLS_SERVER_NAME. */
  consulTls?: { caFile?: string; certFile?: string; keyFile?: string; serverName?: string } | undefined;
}

/** How to reach one agent, and be let in. */
export interface ConsulAccess {
  origin: string;
  /** What the API's paths follow. */
  baseUrl: string;
  /** Undefined for plain HTTP. */
  tls: { secureContext: SecureContext; servername?: string } | undefined;
  token(): string | undefined;
}

/** `address` is a URL, or HOST:PORT as in CONSUL_HTTP_ADDR. The variables are those of Consul's own command. */
export function consulAccess(address: string, options: ConsulOptions): ConsulAccess {
  const scheme = /^(1|t|true)$/i.test(process.env.CONSUL_HTTP_SSL ?? "") ? "https" : "http";
  const text = address.includes("://") ? address : `${scheme}://${address}`;
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url || !["http:", "https:"].includes(url.protocol)) {
    throw invalid("consul", "must be an http or https URL, or HOST:PORT", address);
  }
  if (scheme === "https") url.protocol = "https:";
  return {
    origin: url.origin,
    baseUrl: `${url.origin}${url.pathname.replace(/\/$/, "")}/v1`,
    tls: url.protocol === "https:" ? readTls(options) : undefined,
    token: tokenSource(options),
  };
}

function readTls({ consulTls = {} }: ConsulOptions): ConsulAccess["tls"] {
  const read = (path: string | undefined, variable: string): string | undefined => {
    const chosen = path ?? process.env[variable];
    return chosen ? readSecretFile(chosen, variable) : undefined;
  };
  const servername = (consulTls.serverName ?? process.env.CONSUL_TLS_SERVER_NAME) || undefined;
  const pems = {
    ca: read(consulTls.caFile, "CONSUL_CACERT"),
    cert: read(consulTls.certFile, "CONSUL_CLIENT_CERT"),
    key: read(consulTls.keyFile, "CONSUL_CLIENT_KEY"),
  };
  try {
    if (!pems.cert !== !pems.key) throw new Error("one is missing");
    return { secureContext: createSecureContext(pems), servername };
  } catch (cause) {
    const rule = "CONSUL_CLIENT_CERT and CONSUL_CLIENT_KEY must be a certificate and its key, in PEM";
    throw new StatorError(Code.InvalidArgument, `${rule}: ${messageOf(cause)}`, { cause });
  }
}

function tokenSource({ consulToken }: ConsulOptions): ConsulAccess["token"] {
  const { CONSUL_HTTP_TOKEN_FILE: path, CONSUL_HTTP_TOKEN: fallback } = process.env;
  if (consulToken !== undefined || !path) return () => consulToken ?? fallback;
  const read = (): string => readSecretFile(path, "CONSUL_HTTP_TOKEN_FILE").trim();
  let token = read();
  let readAt = performance.now();
  return () => {
    if (performance.now() - readAt < TOKEN_FILE_TTL_MS) return token;
    readAt = performance.now();
    try {
      token = read() || token;
    } catch {
      // It is being replaced. If the old token is no longer good, Consul will say so.
    }
    return token;
  };
}

/** `variable` is the environment variable or flag that gave the path. */
export function readSecretFile(path: string, variable: string): string {
  try {
    return readFileSync(path, "utf8");
  } catch (cause) {
    // Not the path, in case the secret itself was put there.
    const message = `${variable} must name a file that can be read: ${(cause as NodeJS.ErrnoException).code}`;
    throw new StatorError(Code.InvalidArgument, message, { field: variable });
  }
}
