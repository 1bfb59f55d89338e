import { createHash, randomBytes } from "node:crypto";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import { join } from "node:path";
import { type HubSettings, readHubSettings } from "../../../../src/model/hub/settings.js";
import { openSnapshot, type Snapshot, type SnapshotOptions } from "../../../../src/model/hub/snapshot.js";
import { scratchFolder } from "../../../common/support/scratch-folder.js";
import { listen } from "./loopback.js";

export const MODEL = "acme/tiny";
export const WEIGHTS = randomBytes(200_000);
export const METADATA = {
  "config.json": '{"model_type": "llama"}',
  "tokenizer.json": '{"version": "1.0"}',
  "chat_template.jinja": "{{ messages }}",
};
export const FILES = { ...METADATA, "model.safetensors": WEIGHTS };

export type Files = Record<string, string | Buffer>;

export interface SeenRequest {
  /** The hub redirects large files to a store on another origin. */
  server: "hub" | "store";
  method: string;
  name: string;
  range: string | undefined;
  authorization: string | undefined;
}

type Fault = (response: ServerResponse) => unknown;

/** Serves one model as the hub does, redirects and error codes included, beside an empty cache. */
export class MockHub {
  readonly home = scratchFolder();
  readonly repo = join(this.home, "hub", "models--acme--tiny");
  url = "";
  requests: SeenRequest[] = [];
  /** A fault that this returns answers in the server's place. */
  intercept: (request: SeenRequest) => Fault | undefined = () => undefined;
  /** Mirrors answer a bare 404. */
  errorCodes = true;
  private storeUrl = "";
  private readonly commits = new Map<string, Files>();
  private readonly refs = new Map<string, string>();

  static async start(files: Files = FILES): Promise<MockHub> {
    const hub = new MockHub();
    hub.url = await listen(createServer((request, response) => hub.serve("hub", request, response)));
    hub.storeUrl = await listen(createServer((request, response) => hub.serve("store", request, response)));
    hub.push(files);
    return hub;
  }

  get env(): Record<string, string> {
    return { HF_ENDPOINT: this.url, HF_HOME: this.home, HF_HUB_CACHE: join(this.home, "hub") };
  }

  get main(): string {
    return this.refs.get("main")!;
  }

  get weightRequests(): SeenRequest[] {
    return this.requests.filter((request) => request.server === "store");
  }

  push(files: Files, branch = "main"): string {
    const commit = randomBytes(20).toString("hex");
    this.commits.set(commit, files);
    this.refs.set(branch, commit);
    return commit;
  }

  /** The next downloads of weights meet these faults, one each. */
  failWeights(...faults: Fault[]): void {
    this.intercept = (request) => (request.server === "store" ? faults.shift() : undefined);
  }

  open(options: Partial<SnapshotOptions> & { revision?: string; env?: NodeJS.ProcessEnv } = {}): Promise<Snapshot> {
    const settings: HubSettings = { ...readHubSettings({ ...this.env, ...options.env }), retryDelayMs: 1 };
    return openSnapshot({ id: MODEL, revision: options.revision ?? "main" }, settings, { weights: true, ...options });
  }

  private serve(server: SeenRequest["server"], request: IncomingMessage, response: ServerResponse): unknown {
    const url = new URL(request.url!, this.url);
    const [, id, revision = "", name = ""] = (/^\/(.+?)\/resolve\/([^/]+)\/(.+)$/.exec(url.pathname) ?? []).map(
      decodeURIComponent,
    );
    const { range, authorization } = request.headers;
    const seen = { server, method: request.method!, name, range, authorization };
    this.requests.push(seen);
    const fault = this.intercept(seen);
    if (fault) return fault(response);

    const refuse = (status: number, code: string): unknown =>
      (this.errorCodes ? response.writeHead(status, { "x-error-code": code }) : response.writeHead(404)).end();
    const commit = this.refs.get(revision) ?? revision;
    const files = this.commits.get(commit);
    if (id !== MODEL) return refuse(401, "RepoNotFound");
    if (files === undefined) return refuse(404, "RevisionNotFound");
    if (files[name] === undefined) return refuse(404, "EntryNotFound");

    const content = Buffer.from(files[name]);
    const isLarge = name.endsWith(".safetensors");
    const etag = `"${isLarge ? sha256(content) : gitObjectId(content)}"`;
    if (server === "hub" && !url.search) {
      const target = isLarge
        ? { location: this.storeUrl + url.pathname, "x-linked-size": content.length }
        : { location: `${url.pathname}?cached` };
      return response
        .writeHead(isLarge ? 302 : 307, { ...target, "x-repo-commit": commit, "x-linked-etag": etag })
        .end();
    }
    const start = Number(/\d+/.exec(range ?? "0"));
    if (range) response.setHeader("content-range", `bytes ${start}-${content.length - 1}/${content.length}`);
    response.writeHead(range ? 206 : 200, {
      etag: isLarge ? '"store"' : etag,
      "content-length": content.length - start,
    });
    return response.end(content.subarray(start));
  }
}

export function sha256(content: Buffer): string {
  return createHash("sha256").update(content).digest("hex");
}

export function gitObjectId(content: Buffer): string {
  return createHash("sha1").update(`blob ${content.length}\0`).update(content).digest("hex");
}

export function status(code: number, headers: Record<string, string | number> = {}): Fault {
  return (response) => response.writeHead(code, headers).end();
}

/** Sends the first bytes of the weights, and then nothing. */
export function stallAfter(bytes: number): Fault {
  return (response) => response.writeHead(200, { "content-length": WEIGHTS.length }).write(WEIGHTS.subarray(0, bytes));
}

export const hangUp: Fault = (response) => response.destroy();
export const neverAnswer: Fault = () => undefined;
