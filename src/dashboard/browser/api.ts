const KEY_ITEM = "stator-api-key";

export class Refusal extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

export function hasKey(): boolean {
  return sessionStorage.getItem(KEY_ITEM) !== null;
}

export function setKey(key: string | undefined): void {
  if (key === undefined) sessionStorage.removeItem(KEY_ITEM);
  else sessionStorage.setItem(KEY_ITEM, key);
}

/** Posts `body` if there is one. `path` is relative, so that the page also works under a proxy's prefix. */
export async function call(path: string, signal: AbortSignal, body?: object): Promise<Response> {
  const headers = new Headers(body && { "content-type": "application/json" });
  if (hasKey()) headers.set("authorization", `Bearer ${sessionStorage.getItem(KEY_ITEM)}`);
  const post = body && { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(path, { headers, signal, cache: "no-store", ...post });
  if (response.ok) return response;
  const answer: { error?: { message?: string } } = await response.json().catch(() => ({}));
  throw new Refusal(response.status, answer.error?.message ?? `the gateway answered ${response.status}`);
}

export function reasonOf(error: unknown): string {
  return error instanceof Refusal ? error.message : "the gateway does not answer";
}
