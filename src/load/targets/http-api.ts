import { type Dispatcher, Pool } from "undici";
import { bearerHeaders } from "../../mesh/gateway-client.js";
import { errorMessageIn } from "./completion-stream.js";
import { RequestFailure } from "./target.js";

const MAX_BODY_BYTES = 2 ** 23;
const GET_TIMEOUT_MS = 10_000;

/** Kept-alive connections to one OpenAI-style API, as many as there are open requests. */
export class HttpApi {
  readonly #pool: Pool;
  readonly #headers: Record<string, string>;

  /** `basePath` is what comes before `/models`. */
  constructor(
    origin: string,
    private readonly basePath: string,
    { apiKey, ca }: { apiKey?: string | undefined; ca?: string | undefined },
  ) {
    // A run has its own timeout.
    this.#pool = new Pool(origin, { headersTimeout: 0, bodyTimeout: 0, connect: { ca } });
    this.#headers = { "content-type": "application/json", ...bearerHeaders(apiKey) };
  }

  async get(path: string): Promise<unknown> {
    const response = await this.#request({ method: "GET", path, signal: AbortSignal.timeout(GET_TIMEOUT_MS) });
    return JSON.parse(await textOf(response));
  }

  post(path: string, body: object, signal: AbortSignal): Promise<Dispatcher.ResponseData> {
    return this.#request({ method: "POST", path, body: JSON.stringify(body), signal });
  }

  close(): Promise<void> {
    return this.#pool.destroy();
  }

  async #request(options: Dispatcher.RequestOptions): Promise<Dispatcher.ResponseData> {
    const path = this.basePath + options.path;
    const response = await this.#pool.request({ ...options, path, headers: this.#headers });
    if (response.statusCode === 200) return response;
    throw new RequestFailure(`HTTP ${response.statusCode}`, errorMessageIn(await textOf(response)));
  }
}

/** Leaves off what is past the bound. */
export async function textOf({ body }: Dispatcher.ResponseData): Promise<string> {
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of body) {
    chunks.push(chunk);
    bytes += chunk.length;
    if (bytes > MAX_BODY_BYTES) break;
  }
  return Buffer.concat(chunks).toString();
}
