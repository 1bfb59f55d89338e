import { createHmac, randomBytes } from "node:crypto";
import type { Siblings, Topic } from "../common/siblings.js";
import { Code, quote, StatorError } from "../common/stator-error.js";
import type { Guard } from "../http/types.js";
import { ANYONE, type Caller } from "../rpc/admission.js";
import type { Logger } from "../telemetry/logger.js";
import { type KeyDefaults, KeyHolder, type KeyUse, NOT_OPERATOR } from "./key-holder.js";
import { type KeyEntry, sha256Of } from "./keys-file.js";

const NO_KEY = new StatorError(
  Code.Unauthenticated,
  "an API key is needed: send it as Authorization: Bearer KEY, or as x-api-key: KEY",
);
const WRONG_KEY = new StatorError(Code.Unauthenticated, "the API key is not valid");
/** A caller without a valid key, on a route that needs none. */
const STRANGER: Caller = { ...ANYONE, operator: false };

/** The keys that a public port accepts now. */
export class KeyRing {
  #holders = new Map<string, KeyHolder>();
  readonly #secret = randomBytes(32);
  readonly #uses: Topic<KeyUse, void> | undefined;

  /** Refusals are counted in `rejections`. */
  constructor(
    private readonly defaults: KeyDefaults,
    private readonly rejections: Record<string, number>,
    private readonly logger: Logger,
    siblings?: Siblings,
  ) {
    this.#uses = siblings?.join("key use", (use: KeyUse, from) =>
      this.#holders.get(this.#slotOf(use.sha256))?.countElsewhere(from, use),
    );
    siblings?.onExit((index) => {
      for (const holder of this.#holders.values()) holder.countElsewhere(index, { open: 0 });
    });
  }

  readonly guard: Guard = ({ headers }, access) => {
    const bearer = /^bearer +(\S+)$/i.exec(headers.authorization ?? "")?.[1];
    const apiKey = headers["x-api-key"]?.toString();
    // Some clients fill both headers, one of them with a placeholder.
    const holder = this.#holderOf(bearer) ?? this.#holderOf(apiKey);
    if (access === "open") return holder ?? STRANGER;
    if (holder && (holder.operator || access !== "operator")) return holder;
    this.rejections.unauthenticated!++;
    throw holder ? NOT_OPERATOR : bearer || apiKey ? WRONG_KEY : NO_KEY;
  };

  /** Revokes the keys that are left out. If it throws, nothing has changed. */
  replace(entries: readonly KeyEntry[]): void {
    checkDistinct(entries);
    const leaving = this.#holders;
    this.#holders = new Map();
    for (const entry of entries) {
      const slot = this.#slotOf(entry.sha256);
      const holder = leaving.get(slot) ?? new KeyHolder(entry, this.defaults, this.#onLimited, this.#uses?.tell);
      leaving.delete(slot);
      this.#holders.set(slot, holder);
      holder.update(entry);
    }
    for (const holder of leaving.values()) holder.revoke();
  }

  #holderOf(key: string | undefined): KeyHolder | undefined {
    return key ? this.#holders.get(this.#slotOf(sha256Of(key))) : undefined;
  }

  /** Keys are looked up by an HMAC with a random secret, so a lookup's time does not tell how near a guess was. */
  #slotOf(sha256: string): string {
    return createHmac("sha256", this.#secret).update(sha256).digest("base64");
  }

  readonly #onLimited = (name: string, { message }: StatorError): void => {
    this.rejections.rate_limit!++;
    this.logger.debug({ keyName: name, cause: message }, "refused a request");
  };
}

function checkDistinct(entries: readonly KeyEntry[]): void {
  const names = new Set<string>();
  const owners = new Map<string, string>();
  for (const { name, sha256 } of entries) {
    if (names.has(name)) throw new StatorError(Code.InvalidArgument, `two API keys are named ${quote(name)}`);
    const twin = owners.get(sha256);
    if (twin) throw new StatorError(Code.InvalidArgument, `${quote(twin)} and ${quote(name)} are the same API key`);
    names.add(name);
    owners.set(sha256, name);
  }
}
