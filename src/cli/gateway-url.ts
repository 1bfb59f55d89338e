import { invalid } from "../common/stator-error.js";

/** Takes a URL with any path, or HOST:PORT. */
export function parseGatewayUrl(text = "http://127.0.0.1:8000"): { origin: string; address: string } {
  const withScheme = text.includes("://") ? text : `http://${text}`;
  const url = URL.canParse(withScheme) ? new URL(withScheme) : undefined;
  if (url?.protocol !== "http:") throw invalid("--url", "must be an http URL or HOST:PORT", text);
  return { origin: url.origin, address: `${url.hostname}:${url.port || 80}` };
}
