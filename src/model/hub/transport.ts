import { EnvHttpProxyAgent, fetch, type Headers, type Response } from "undici";
import { messageOf } from "../../common/stator-error.js";
import { TransientError } from "./retry.js";
import type { HubSettings } from "./settings.js";

export interface HubRequest {
  method: "HEAD" | "GET";
  /** Follows the endpoint. */
  path: string;
  /** For the answer to begin, and then between two parts of its body. */
  timeoutMs: number;
  headers?: Record<string, string>;
  /** Whether a redirect's own headers say enough, so that it need not be followed. */
  isAnswer?: (headers: Headers) => boolean;
}

const REDIRECTS = new Set([301, 302, 303, 307, 308]);
const MAX_REDIRECTS = 10;

/** HTTP to the hub: proxies, the token, redirects and timeouts. Every failure that it throws is a TransientError. */
export class HubTransport {
  private agent: EnvHttpProxyAgent | undefined;

  constructor(private readonly settings: Pick<HubSettings, "endpoint" | "token" | "proxy" | "stallTimeoutMs">) {}

  async send(request: HubRequest): Promise<Response> {
    const timeout = new AbortController();
    const timer = setTimeout(() => timeout.abort(), request.timeoutMs);
    try {
      return await this.followRedirects(request, timeout.signal);
    } catch (error) {
      throw timeout.signal.aborted
        ? new TransientError(`no answer in ${request.timeoutMs / 1000} s`)
        : transient(error);
    } finally {
      clearTimeout(timer);
    }
  }

  async *readBody(response: Response): AsyncGenerator<Uint8Array> {
    try {
      yield* response.body ?? [];
    } catch (error) {
      throw transient(error);
    }
  }

  async close(): Promise<void> {
    await this.agent?.destroy();
  }

  private async followRedirects(request: HubRequest, signal: AbortSignal): Promise<Response> {
    const { endpoint, token, proxy, stallTimeoutMs } = this.settings;
    this.agent ??= new EnvHttpProxyAgent({ ...proxy, headersTimeout: 0, bodyTimeout: stallTimeoutMs });
    // Sizes and ranges have to count the file's own bytes, not compressed ones.
    const headers = { "user-agent": "stator", "accept-encoding": "identity", ...request.headers };
    let url = new URL(endpoint + request.path);
    const hubOrigin = url.origin;

    for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
      const response = await fetch(url, {
        method: request.method,
        headers: token && url.origin === hubOrigin ? { ...headers, authorization: `Bearer ${token}` } : headers,
        redirect: "manual",
        dispatcher: this.agent,
        signal,
      });
      const location = response.headers.get("location");
      if (!REDIRECTS.has(response.status) || location === null || request.isAnswer?.(response.headers)) return response;
      await discard(response);
      const next = new URL(location, url);
      if (next.protocol !== "https:" && next.protocol !== url.protocol) {
        throw new Error(`a redirect from ${url.protocol}// to ${next.protocol}//`);
      }
      url = next;
    }
    throw new Error(`more than ${MAX_REDIRECTS} redirects`);
  }
}

/** Frees the connection of a response whose body is of no interest, even if that body has already failed. */
export async function discard(response: Response): Promise<void> {
  await response.body?.cancel().catch(() => undefined);
}

/** `fetch` says only "fetch failed" or "terminated"; the reason is at the end of the chain of causes. */
function transient(error: unknown): TransientError {
  if (error instanceof Error && error.cause instanceof Error) return transient(error.cause);
  // A host with several addresses fails with an AggregateError that has no message.
  return new TransientError(messageOf(error instanceof AggregateError ? error.errors[0] : error));
}
