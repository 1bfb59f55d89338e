import { Role } from "../../gen/stator/v1/register_pb.js";
import { type KeyUsage, UsageService } from "../../gen/stator/v1/usage_pb.js";
import type { Peer } from "../../mesh/peer.js";
import type { Caller } from "../../rpc/admission.js";
import { computedTokensOf, USAGE_COUNTS, UsageLedger, type UsageRow } from "./usage-ledger.js";

const CALL = { timeoutMs: 1000 };
const FOLLOW_INTERVAL_MS = 1000;
/** A key's use of other gateways is followed for this long after its last request here. */
const FOLLOW_MS = 120_000;

/** See `GetUsageResponse` in usage.proto. */
export interface UsageReport {
  usage: UsageRow[];
  gateways: number;
  missingGateways: number;
}

/** By gateway. Undefined for one that did not answer. */
type Ledgers = Map<string, UsageRow[] | undefined>;

/** Usage over all the gateways of a mesh. Each counts its own, and is asked for it. */
export class MeshUsage {
  #asking: Promise<Ledgers> | undefined;
  /** Keys that have a limit on tokens, with the tokens that each other gateway had counted for them when last asked. */
  readonly #followed = new Map<Caller, { seenAt: number; tokens: Map<string, number> }>();
  #timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly own: UsageLedger,
    private readonly selfId: string,
    private readonly peers: Iterable<Peer>,
    /** Begins the id of each process of this gateway. Those tell each other of tokens as they take them. */
    private readonly firstId: string = selfId,
  ) {}

  get local(): UsageReport {
    return { usage: sorted(this.own.rows), gateways: 1, missingGateways: 0 };
  }

  async report({ operator, name }: Caller): Promise<UsageReport> {
    const others = [...(await this.#askOthers()).values()];
    const answers = [this.own.rows, ...others.filter((rows) => rows !== undefined)];
    const sum = new UsageLedger();
    for (const row of answers.flat()) if (operator || row.keyName === name) sum.add(row);
    return { usage: sorted(sum.rows), gateways: answers.length, missingGateways: 1 + others.length - answers.length };
  }

  /** Has what the caller uses through other gateways count against its limit here too, a second late. */
  follow(caller: Caller): void {
    if (!caller.hasTokenLimit) return;
    const isNew = !this.#followed.has(caller);
    this.#followed.set(caller, { seenAt: performance.now(), tokens: this.#followed.get(caller)?.tokens ?? new Map() });
    this.#timer ??= setInterval(() => void this.#catchUp(), FOLLOW_INTERVAL_MS).unref();
    if (isNew) void this.#catchUp();
  }

  async #catchUp(): Promise<void> {
    const ledgers = await this.#askOthers();
    for (const [caller, followed] of this.#followed) {
      if (performance.now() - followed.seenAt > FOLLOW_MS) this.#followed.delete(caller);
      for (const id of followed.tokens.keys()) if (!ledgers.has(id)) followed.tokens.delete(id);
      for (const [id, rows] of ledgers) {
        if (!rows || id === this.firstId || id.startsWith(`${this.firstId}-`)) continue;
        const tokens = rows.reduce((sum, row) => sum + (row.keyName === caller.name ? computedTokensOf(row) : 0), 0);
        caller.settleTokens(Math.max(tokens - (followed.tokens.get(id) ?? tokens), 0), "elsewhere");
        followed.tokens.set(id, tokens);
      }
    }
    if (this.#followed.size > 0) return;
    clearInterval(this.#timer);
    this.#timer = undefined;
  }

  /** Callers who ask at the same time share one round of questions. */
  #askOthers(): Promise<Ledgers> {
    const isOther = ({ id, present, instance }: Peer): boolean =>
      present && instance.role === Role.GATEWAY && id !== this.selfId;
    this.#asking ??= Promise.all([...this.peers].filter(isOther).map(ask))
      .then((answers) => new Map(answers))
      .finally(() => {
        this.#asking = undefined;
      });
    return this.#asking;
  }
}

async function ask(gateway: Peer): Promise<[string, UsageRow[] | undefined]> {
  const client = gateway.channel.client(UsageService);
  const response = await client.getUsage({}, CALL).catch(() => undefined);
  return [gateway.id, response?.usage.map(rowOf)];
}

function rowOf(usage: KeyUsage): UsageRow {
  const counts = Object.fromEntries(USAGE_COUNTS.map((name) => [name, Number(usage[name])]));
  return { keyName: usage.keyName, model: usage.model, ...counts } as UsageRow;
}

function sorted(rows: UsageRow[]): UsageRow[] {
  return rows.sort((a, b) => a.keyName.localeCompare(b.keyName) || a.model.localeCompare(b.model));
}
