import { refusal } from "../media.js";
import { parseDataUrl } from "./data-url.js";
import { download } from "./download.js";
import type { FetchPolicy } from "./fetch-policy.js";
import { readFileUrl } from "./file-url.js";
import { isPublicAddress } from "./public-address.js";

const MAX_URL_LENGTH = 16_384;

/**
 * The bytes behind a URL from an untrusted request. Nothing is cached, since what a URL holds can change.
 * Throws INVALID_ARGUMENT, or the reason of `signal`.
 */
export async function fetchMedia(url: string, policy: FetchPolicy, signal: AbortSignal): Promise<Uint8Array> {
  signal.throwIfAborted();
  if (/^data:/i.test(url)) return parseDataUrl(url, policy.maxBytes);
  if (url.length > MAX_URL_LENGTH) {
    throw refusal(`A media URL must be a data: URL or have at most ${MAX_URL_LENGTH} characters, got ${url.length}.`);
  }
  const parsed = URL.parse(url);
  switch (parsed?.protocol) {
    case "http:":
    case "https:":
      return download(parsed, policy, policy.allowPrivate ? () => true : isPublicAddress, signal);
    case "file:":
      return readFileUrl(parsed, policy, signal);
    default:
      throw refusal("A media URL must be a valid data:, http: or https: URL, or a file: URL under --media-root.");
  }
}
