import { createHash } from "node:crypto";
import { Code, invalid, StatorError } from "../common/stator-error.js";
import { Priority } from "../gen/stator/v1/generate_pb.js";
import { RateLimited } from "../http/errors.js";
import { type Flow, flowOf, PRIORITIES } from "../request/flow.js";
import { checkCount, MAX_SALT_LENGTH } from "../request/request-limits.js";
import type { Access, Caller } from "../rpc/admission.js";
import { Dismissed } from "../telemetry/outcome.js";
import type { KeyEntry } from "./keys-file.js";
import { TokenBucket } from "./token-bucket.js";

export const NOT_OPERATOR = new StatorError(Code.PermissionDenied, "this API key may not see mesh state");
const REVOKED = new Dismissed(Code.Unauthenticated, "the API key was revoked");

/** For keys whose entries do not say. A limit of 0 is none. */
export interface KeyDefaults {
  rateLimit?: number | undefined;
  maxOpenRequests?: number | undefined;
  tokenLimit?: number | undefined;
  shareCache?: boolean | undefined;
}

/** What one process of a gateway tells the others of a key that has limits. */
export interface KeyUse {
  sha256: string;
  /** Just taken from its rate limit. */
  requests?: number;
  /** Just taken from its limit of tokens, or given back. */
  tokens?: number;
  /** All that it has open in that process. */
  open?: number;
}

/** One key's use of this server. It outlives reloads of the keys file. */
export class KeyHolder implements Caller {
  readonly #bucket = new TokenBucket();
  readonly #tokens = new TokenBucket();
  readonly #listeners = new Map<(reason: StatorError) => void, Access | undefined>();
  #open = 0;
  /** From then on the other processes hear of every change, or a reload would leave them a count that never falls. */
  #hasHadOpenLimit = false;
  /** By the number of the process. */
  readonly #openElsewhere = new Map<number, number>();

  constructor(
    private entry: KeyEntry,
    private readonly defaults: KeyDefaults,
    private readonly onLimited: (name: string, error: StatorError) => void,
    private readonly tellOthers?: (use: KeyUse) => void,
  ) {}

  get keyDigest(): string {
    return this.entry.sha256;
  }

  get operator(): boolean {
    return this.entry.operator;
  }

  get name(): string {
    return this.entry.name;
  }

  get models(): readonly string[] | undefined {
    return this.entry.models;
  }

  get hasTokenLimit(): boolean {
    return this.#tokenLimit > 0;
  }

  get #tokenLimit(): number {
    return this.entry.tokenLimit ?? this.defaults.tokenLimit ?? 0;
  }

  flowOf({ priority: asked = Priority.UNSPECIFIED }): Flow {
    const { name, priority = "default", weight = 1 } = this.entry;
    return flowOf({ priority: Math.max(asked, PRIORITIES[priority]), tenant: { name, weight } });
  }

  takeTokens(count: number): void {
    const limit = this.#tokenLimit;
    const waitMs = limit ? this.#tokens.take(1, limit) : 0;
    if (waitMs > 0) this.#refuse(1, limit, "tokens a minute", Math.ceil(waitMs / 1000));
    if (!limit) return;
    this.#tokens.borrow(count - 1, limit);
    this.tellOthers?.({ sha256: this.keyDigest, tokens: count });
  }

  settleTokens(count: number, where?: "elsewhere"): void {
    if (!this.hasTokenLimit) return;
    this.#tokens.borrow(count, this.#tokenLimit);
    if (!where) this.tellOthers?.({ sha256: this.keyDigest, tokens: count });
  }

  hold(count: number): () => void {
    const limit = this.entry.maxOpenRequests ?? this.defaults.maxOpenRequests;
    // When an open request will end is unknown, so the client is told to retry in a second.
    if (limit && this.#openInAll + count > limit) this.#refuse(count, limit, "open requests", 1);
    if (limit) this.#hasHadOpenLimit = true;
    const change = (by: number): void => {
      this.#open += by;
      if (this.#hasHadOpenLimit && by !== 0) this.tellOthers?.({ sha256: this.keyDigest, open: this.#open });
    };
    let held = count;
    change(held);
    return () => {
      change(-held);
      held = 0;
    };
  }

  get #openInAll(): number {
    return [...this.#openElsewhere.values()].reduce((sum, open) => sum + open, this.#open);
  }

  countElsewhere(process: number, { requests, tokens, open }: Omit<KeyUse, "sha256">): void {
    if (open !== undefined) this.#openElsewhere.set(process, open);
    if (tokens) this.settleTokens(tokens, "elsewhere");
    if (requests && this.#rateLimit) this.#bucket.borrow(requests, this.#rateLimit);
  }

  get #rateLimit(): number {
    return this.entry.rateLimit ?? this.defaults.rateLimit ?? 0;
  }

  charge(count: number): void {
    const limit = this.#rateLimit;
    const waitMs = limit ? this.#bucket.take(count, limit) : 0;
    if (waitMs > 0) this.#refuse(count, limit, "requests a minute", Math.ceil(waitMs / 1000));
    if (limit) this.tellOthers?.({ sha256: this.keyDigest, requests: count });
  }

  /** A client's salt is only ever hashed with its scope, so no choice of it gives another scope's salt. */
  cacheSalt(own: string): string {
    checkCount("cache_salt", own.length, MAX_SALT_LENGTH, "characters");
    const { cacheGroup, sha256 } = this.entry;
    const scope = cacheGroup ? `group ${cacheGroup}` : this.defaults.shareCache ? "shared" : `key ${sha256}`;
    // Keys that share a cache need no salt, which lets them use engines that take none.
    if (scope === "shared" && own === "") return "";
    return createHash("sha256").update(`stator cache salt\n${scope}\n${own}`).digest("base64url");
  }

  onAccessLost(listener: (reason: StatorError) => void, access?: Access): () => void {
    this.#listeners.set(listener, access);
    return () => this.#listeners.delete(listener);
  }

  update(entry: KeyEntry): void {
    this.entry = entry;
    if (entry.operator) return;
    for (const [listener, access] of this.#listeners) if (access === "operator") listener(NOT_OPERATOR);
  }

  revoke(): void {
    for (const listener of this.#listeners.keys()) listener(REVOKED);
  }

  /** A request that is over the limit by itself is reported as bad input, so that SDKs do not retry it. */
  #refuse(count: number, limit: number, unit: string, retryAfterSeconds: number): never {
    const error =
      count > limit
        ? invalid("n", `times the prompts must be at most this API key's limit of ${limit} ${unit}`, count)
        : new RateLimited(`${limit} ${unit}`, retryAfterSeconds);
    this.onLimited(this.entry.name, error);
    throw error;
  }
}
