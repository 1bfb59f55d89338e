import type { Headers, Response } from "undici";
import type { ProgressListener } from "../../common/progress.js";
import { Code, quote, StatorError } from "../../common/stator-error.js";
import { CONFIG_FILE, noConfig } from "./checkpoint-files.js";
import { isCommit, type ModelReference } from "./model-reference.js";
import { refusal } from "./refusal.js";
import { type FileRest, readFrom } from "./resume.js";
import { RateLimitError, requestedPauseMs, retry, TransientError } from "./retry.js";
import type { HubSettings } from "./settings.js";
import { discard, type HubRequest, HubTransport } from "./transport.js";

export interface RemoteFile {
  commit: string;
  name: string;
  /** Names the content: its SHA-256 for a large file, its git object id for a small one. */
  etag: string;
  size: number;
}

/** "brief" is one short try, for when a cached copy can stand in, or the answer can be done without. */
export type Patience = "brief" | "full";

const BRIEF_TIMEOUT_MS = 2000;

/**
 * Asks the hub about one model, through the `resolve` route alone, which every mirror serves.
 *
 * `@huggingface/hub` is not used because its cache download neither resumes, locks nor verifies, writes no refs, and
 * files each download under the commit that last changed it, so one model's files land in different snapshots.
 */
export class HubClient {
  private readonly transport: HubTransport;
  private readonly commits = new Map<string, Promise<string>>();

  constructor(
    readonly reference: ModelReference,
    readonly settings: HubSettings,
    private readonly onProgress?: ProgressListener,
    /** A file that every commit must have. */
    private readonly config = { name: CONFIG_FILE, lacking: noConfig },
  ) {
    this.transport = new HubTransport(settings);
  }

  /** The commit that a revision points to, learnt from one request without a body. */
  resolveCommit(revision: string, patience: Patience): Promise<string> {
    const commit = this.commits.get(revision) ?? this.requestCommit(revision, patience);
    this.commits.set(revision, commit);
    return commit;
  }

  /** Undefined if the commit has no such file. */
  async describe(commit: string, name: string, patience: Patience): Promise<RemoteFile | undefined> {
    // A large file redirects to a store with etags of its own; the hub's are on the redirect.
    const isAnswer = (headers: Headers): boolean => headers.has("x-linked-etag") && headers.has("x-linked-size");
    const response = await this.head(commit, name, patience, isAnswer);
    const { status, headers } = response;
    if (status === 404 && headers.get("x-error-code") === "EntryNotFound") return undefined;
    if (status === 404 && !headers.has("x-error-code")) {
      // A mirror's 404 may mean the file or the commit. A missing file is cached for good, so check the commit first.
      await this.resolveCommit(commit, patience);
      return undefined;
    }
    if (status >= 400) throw refusal(response, this.reference, this.settings);

    const etag = (headers.get("x-linked-etag") ?? headers.get("etag"))?.replace(/^(?:W\/)?"(.*)"$/, "$1");
    const size = headers.get("x-linked-size") ?? headers.get("content-length") ?? undefined;
    // The etag becomes a file name.
    if (etag === undefined || !/^[\w-]{1,128}$/.test(etag)) throw this.badAnswer(`etag of ${name}`, etag);
    if (size === undefined || !/^\d{1,15}$/.test(size)) throw this.badAnswer(`size of ${name}`, size);
    return { commit, name, etag, size: Number(size) };
  }

  /** One try at a file's bytes from `offset`. They begin at `start`, which is 0 if the server cannot resume. */
  read(file: RemoteFile, offset: number): Promise<FileRest> {
    const path = this.path(file.commit, file.name);
    const get = (headers: Record<string, string>): Promise<Response> =>
      this.send({ method: "GET", path, headers, timeoutMs: this.settings.stallTimeoutMs });
    return readFrom(offset, get, this.transport, (response) => refusal(response, this.reference, this.settings));
  }

  /** Repeats a request that fails for now. `progress` is how many bytes it has brought so far. */
  retry<T>(attempt: () => Promise<T>, progress = (): number => 0): Promise<T> {
    const { settings, onProgress } = this;
    const onRateLimit = (waitMs: number): void => {
      const seconds = Math.ceil(waitMs / 1000);
      const notice = `${settings.endpoint} is limiting requests (HTTP 429). Waiting ${seconds} s to try again.`;
      onProgress?.({ task: "Waiting for the hub", done: 0, total: 0, notice });
    };
    return retry(attempt, settings.retryDelayMs, { progress, onRateLimit: onProgress && onRateLimit });
  }

  close(): Promise<void> {
    return this.transport.close();
  }

  private async requestCommit(revision: string, patience: Patience): Promise<string> {
    const response = await this.head(revision, this.config.name, patience, (headers) => headers.has("x-repo-commit"));
    if (response.headers.get("x-error-code") === "EntryNotFound") throw this.config.lacking(this.reference.id);
    if (response.status >= 400) throw refusal(response, this.reference, this.settings);
    const commit = response.headers.get("x-repo-commit") ?? undefined;
    if (commit === undefined || !isCommit(commit)) throw this.badAnswer("commit", commit);
    return commit;
  }

  private head(
    revision: string,
    name: string,
    patience: Patience,
    isAnswer: (headers: Headers) => boolean,
  ): Promise<Response> {
    const { lookupTimeoutMs } = this.settings;
    const attempt = (timeoutMs: number): Promise<Response> =>
      this.send({ method: "HEAD", path: this.path(revision, name), timeoutMs, isAnswer });
    if (patience === "brief") return attempt(Math.min(lookupTimeoutMs, BRIEF_TIMEOUT_MS));
    return this.retry(() => attempt(lookupTimeoutMs));
  }

  private async send(request: HubRequest): Promise<Response> {
    const response = await this.transport.send(request);
    const { status, headers } = response;
    if (status !== 408 && status !== 429 && status < 500) return response;
    await discard(response);
    throw new (status === 429 ? RateLimitError : TransientError)(`HTTP ${status}`, requestedPauseMs(headers));
  }

  private path(revision: string, name: string): string {
    const file = name.split("/").map(encodeURIComponent).join("/");
    return `/${this.reference.id}/resolve/${encodeURIComponent(revision)}/${file}`;
  }

  private badAnswer(what: string, value: string | undefined): StatorError {
    return new StatorError(
      Code.Unavailable,
      `Cannot download the model ${this.reference.id}: ${this.settings.endpoint} gave ${quote(value)} as the ${what}. ` +
        "Check that HF_ENDPOINT names a Hugging Face hub and that no proxy or login page answers in its place.",
    );
  }
}
