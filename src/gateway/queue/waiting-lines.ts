import { shareOf } from "../../request/fair-shares.js";
import type { Flow } from "../../request/flow.js";

/** Later requests pass a longer one until its line has been served this many times its length. */
const AGEING = 8;

export interface Waiting {
  readonly flow: Flow;
  /** Equal for requests that the same workers can take. */
  readonly lane: string;
  readonly tokens: number;
  readonly bytes: number;
  /** Part of it is done already. It goes first in its line, and is never refused for want of room. */
  readonly isBegun: boolean;
}

/** The waiting requests of one flow and lane: the shortest first, with ageing. */
export interface Line<Request> {
  readonly flow: Flow;
  readonly lane: string;
  readonly entries: { request: Request; rank: number }[];
  servedTokens: number;
  bytes: number;
}

/** The requests in a queue, in lines. */
export class WaitingLines<Request extends Waiting> {
  size = 0;
  bytes = 0;
  readonly #lines = new Map<string, Line<Request>>();

  /** None is empty. */
  get lines(): Line<Request>[] {
    return [...this.#lines.values()];
  }

  /** Whether others are in the line that `request` would join. */
  hasLine(request: Request): boolean {
    return this.#lines.has(keyOf(request));
  }

  add(request: Request): void {
    const { flow, lane, tokens, bytes, isBegun } = request;
    const line = this.#lines.get(keyOf(request)) ?? { flow, lane, entries: [], servedTokens: 0, bytes: 0 };
    this.#lines.set(keyOf(request), line);
    const rank = isBegun ? -1 : line.servedTokens + AGEING * tokens;
    line.entries.splice(line.entries.findLastIndex((entry) => entry.rank <= rank) + 1, 0, { request, rank });
    line.bytes += bytes;
    this.bytes += bytes;
    this.size++;
  }

  /** It must be there. */
  remove(request: Request): void {
    const line = this.#lines.get(keyOf(request))!;
    const index = line.entries.findIndex((entry) => entry.request === request);
    line.entries.splice(index, 1);
    if (index === 0) line.servedTokens += Math.max(request.tokens, 1);
    if (line.entries.length === 0) this.#lines.delete(keyOf(request));
    line.bytes -= request.bytes;
    this.bytes -= request.bytes;
    this.size--;
  }

  /**
   * The request to give up for room: `newcomer` if its flow holds the most for its share, or else that flow's last.
   * Undefined if all of that flow's have begun.
   */
  heaviest(measure: "requests" | "bytes", newcomer: Request): Request | undefined {
    const { lines } = this;
    const held = new Map<string, number>();
    for (const { flow, entries, bytes } of lines)
      held.set(flow.id, (held.get(flow.id) ?? 0) + (measure === "bytes" ? bytes : entries.length) / shareOf(flow));
    const most = Math.max(...held.values());
    const lasts = [newcomer, ...lines.map(({ entries }) => entries.at(-1)!.request)];
    return lasts.find(({ flow, isBegun }) => !isBegun && held.get(flow.id) === most);
  }
}

function keyOf({ flow, lane }: Waiting): string {
  return `${lane}\n${flow.id}`;
}
