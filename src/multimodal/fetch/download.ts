import { unescape as decodeLeniently } from "node:querystring";
import { type Agent, fetch, type Response } from "undici";
import { withAbortScope } from "../../common/abort.js";
import { StatorError } from "../../common/stator-error.js";
import { refusal } from "../media.js";
import type { FetchPolicy } from "./fetch-policy.js";
import { type AddressCheck, guardedAgent } from "./guarded-agent.js";
import { readBounded, tooLarge } from "./size-limit.js";

const REDIRECT_STATUSES = new Set([301, 302, 303, 307, 308]);

type DownloadPolicy = Omit<FetchPolicy, "allowPrivate" | "fileRoot">;

/** Gets an http(s) URL. Messages name only its host, since credentials, path and query may all be secret. */
export function download(
  url: URL,
  policy: DownloadPolicy,
  mayDial: AddressCheck,
  signal: AbortSignal,
): Promise<Uint8Array> {
  return withAbortScope(signal, async (scope) => {
    const timer = setTimeout(() => scope.abort(tooSlow(url, policy.timeoutMs)), policy.timeoutMs);
    const agent = guardedAgent(mayDial, scope.signal, policy.resolve);
    try {
      const response = await followRedirects(url, policy.maxRedirects, agent, scope.signal);
      if (response.status !== 200 || !response.body) {
        throw refusal(`The media URL at ${url.host} answered with HTTP status ${response.status}.`);
      }
      if (Number(response.headers.get("content-length")) > policy.maxBytes) throw tooLarge(policy.maxBytes);
      return await readBounded(response.body, policy.maxBytes);
    } catch (error) {
      scope.signal.throwIfAborted();
      throw explain(error, url);
    } finally {
      clearTimeout(timer);
      await agent.destroy();
    }
  });
}

async function followRedirects(first: URL, maxRedirects: number, agent: Agent, signal: AbortSignal): Promise<Response> {
  let url = first;
  for (let redirects = 0; redirects <= maxRedirects; redirects++) {
    const response = await get(url, agent, signal);
    if (!REDIRECT_STATUSES.has(response.status)) return response;
    await response.body?.cancel();
    const location = response.headers.get("location");
    const next = location === null ? null : URL.parse(location, url.href);
    if (next?.protocol !== "http:" && next?.protocol !== "https:") {
      throw refusal(`The media URL at ${first.host} redirects to something other than an http: or https: URL.`);
    }
    url = next;
  }
  throw refusal(`The media URL at ${first.host} redirects more than the limit of ${maxRedirects} times.`);
}

/** `fetch` refuses credentials in a URL, so they travel as a header, and only to the host that they were written for. */
function get(url: URL, dispatcher: Agent, signal: AbortSignal): Promise<Response> {
  const headers: Record<string, string> = { "user-agent": "stator" };
  if (url.username || url.password) {
    headers.authorization = `Basic ${Buffer.from(decodeLeniently(`${url.username}:${url.password}`)).toString("base64")}`;
  }
  return fetch(url.origin + url.pathname + url.search, { dispatcher, headers, redirect: "manual", signal });
}

function tooSlow(url: URL, timeoutMs: number): StatorError {
  return refusal(
    `Fetching media from ${url.host} took longer than the limit of ${timeoutMs / 1000} s, which --media-timeout sets.`,
  );
}

/** `fetch` wraps the real failure. Of a foreign one only the code is shown, since its message may quote the peer. */
function explain(error: unknown, url: URL): StatorError {
  const failure = error instanceof TypeError ? error.cause : error;
  if (failure instanceof StatorError) return failure;
  const code = (failure as NodeJS.ErrnoException | undefined)?.code;
  return refusal(`Could not fetch media from ${url.host}${typeof code === "string" ? ` (${code})` : ""}.`);
}
