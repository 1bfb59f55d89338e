import { readFileSync } from "node:fs";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { Code, invalid, StatorError } from "../../common/stator-error.js";

export interface HubSettings {
  /** Without a trailing slash. */
  endpoint: string;
  cacheDirectory: string;
  token: string | undefined;
  offline: boolean;
  /** Empty strings where unset. */
  proxy: { httpProxy: string; httpsProxy: string; noProxy: string };
  /** How long the hub may take to describe a file. */
  lookupTimeoutMs: number;
  /** How long a download may go without a byte. */
  stallTimeoutMs: number;
  /** The pause before the first retry; it doubles with each further failure. */
  retryDelayMs: number;
}

const DEFAULT_TIMEOUT_SECONDS = 30;
/** People write huge values to mean "never", which would overflow a timer and fire it at once. */
const MAX_TIMEOUT_SECONDS = 3600;

/** Reads the variables of Python's `huggingface_hub`, with its order of precedence. An empty one counts as unset. */
export function readHubSettings(env: NodeJS.ProcessEnv = process.env): HubSettings {
  const home = env.HF_HOME || join(env.XDG_CACHE_HOME || "~/.cache", "huggingface");
  return {
    endpoint: endpointUrl(env.HF_ENDPOINT || "https://huggingface.co"),
    cacheDirectory: resolve(expandHome(env.HF_HUB_CACHE || env.HUGGINGFACE_HUB_CACHE || join(home, "hub"))),
    token: readToken(env, expandHome(env.HF_TOKEN_PATH || join(home, "token"))),
    offline: /^(1|on|yes|true)$/i.test(env.HF_HUB_OFFLINE ?? ""),
    proxy: {
      httpProxy: proxyUrl("HTTP_PROXY", env.http_proxy || env.HTTP_PROXY),
      httpsProxy: proxyUrl("HTTPS_PROXY", env.https_proxy || env.HTTPS_PROXY),
      noProxy: env.no_proxy || env.NO_PROXY || "",
    },
    lookupTimeoutMs: timeoutMs("HF_HUB_ETAG_TIMEOUT", env.HF_HUB_ETAG_TIMEOUT),
    stallTimeoutMs: timeoutMs("HF_HUB_DOWNLOAD_TIMEOUT", env.HF_HUB_DOWNLOAD_TIMEOUT),
    retryDelayMs: 500,
  };
}

/** A shell leaves the tilde alone in `--model=~/x` and in quotes. */
export function expandHome(path: string): string {
  return path.replace(/^~(?=$|[\\/])/, () => homedir());
}

function readToken(env: NodeJS.ProcessEnv, tokenFile: string): string | undefined {
  const token = env.HF_TOKEN?.trim() || env.HUGGING_FACE_HUB_TOKEN?.trim() || readStoredToken(tokenFile);
  // Checked here because the HTTP client's own complaint would print the token.
  if (token && !/^[!-~]+$/.test(token)) {
    throw new StatorError(
      Code.InvalidArgument,
      `The hub token holds a space or a character that no token has. Correct HF_TOKEN or ${tokenFile}.`,
    );
  }
  return token || undefined;
}

function readStoredToken(path: string): string | undefined {
  try {
    return readFileSync(path, "utf8").trim();
  } catch {
    // Not logged in, or another user's login in a shared cache.
    return undefined;
  }
}

// These two do not quote a bad value, since a URL may hold a password.

function endpointUrl(value: string): string {
  const url = URL.canParse(value) ? new URL(value) : undefined;
  if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password) {
    throw new StatorError(Code.InvalidArgument, "HF_ENDPOINT must be an http or https URL without a user or password.");
  }
  return url.origin + url.pathname.replace(/\/+$/, "");
}

function proxyUrl(variable: string, value: string | undefined): string {
  if (!value) return "";
  const url = value.includes("://") ? value : `http://${value}`;
  if (!URL.canParse(url)) {
    throw new StatorError(Code.InvalidArgument, `${variable} must be a URL such as http://proxy.example:3128.`);
  }
  return url;
}

function timeoutMs(variable: string, value: string | undefined): number {
  const seconds = value ? Number(value) : DEFAULT_TIMEOUT_SECONDS;
  if (!(seconds > 0)) throw invalid(variable, "must be a positive number of seconds", value);
  return Math.ceil(Math.min(seconds, MAX_TIMEOUT_SECONDS) * 1000);
}
