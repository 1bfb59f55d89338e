import { z } from "zod";
import { type Address, isWildcard, parseHostOrAddress } from "../../common/address.js";
import { invalid } from "../../common/stator-error.js";
import { count, inGroup, option, text, type Values } from "./option-spec.js";

const DEFAULT_HANDSHAKE_PORT = 13_345;
/** All the ranks go in one registry record. */
const MAX_RANKS = 64;

const rank = count(0, MAX_RANKS - 1);
const size = count(1, MAX_RANKS);

export const DATA_PARALLEL_OPTIONS = inGroup("ranks", {
  dataParallelSize: option(size.default(1), "count", "engine ranks that serve as one worker, each with its own cache"),
  dataParallelSizeLocal: option(
    count(0, MAX_RANKS).optional(),
    "count",
    "how many of them run here (default: all from the start rank on)",
  ),
  dataParallelStartRank: option(
    rank.default(0),
    "rank",
    "the first rank here; above 0, these ranks join a head elsewhere",
  ),
  dataParallelAddress: option(
    text.optional(),
    "host[:port]",
    `where the head takes ranks from other hosts (default port: ${DEFAULT_HANDSHAKE_PORT})`,
  ),
  headless: option(z.boolean().default(false), "", "join a head elsewhere even with a start rank of 0"),
});

/** For the processes that a data-parallel worker starts. */
export const RANK_OPTION = inGroup("ranks", {
  dataParallelRank: option(rank.optional(), "rank", "run this one rank, and --join the head's data-parallel address"),
});

export interface RankLayout {
  localRanks: number[];
  isHead: boolean;
  /** Where ranks dial. Undefined when they are all here, and any loopback port will do. */
  handshake: Address | undefined;
}

/** Undefined for a worker of one rank. */
export function rankLayoutOf(values: Values<typeof DATA_PARALLEL_OPTIONS>): RankLayout | undefined {
  const { dataParallelSize: size, dataParallelStartRank: first, dataParallelAddress: address } = values;
  if (first >= size) throw invalid("--data-parallel-start-rank", `must be below --data-parallel-size, ${size}`, first);
  const isHead = first === 0 && !values.headless;
  const local = values.dataParallelSizeLocal ?? size - first;
  if (first + local > size || (local === 0 && !isHead)) {
    throw invalid(
      "--data-parallel-size-local",
      `must be from ${isHead ? 0 : 1} to the ${size - first} ranks that are left`,
      local,
    );
  }
  if (isHead && size === 1 && local === 1) return undefined;
  if (address === undefined && (!isHead || local < size)) {
    throw invalid("--data-parallel-address", "is required when ranks run on several hosts", undefined);
  }
  const localRanks = Array.from({ length: local }, (_, index) => first + index);
  return { localRanks, isHead, handshake: address === undefined ? undefined : parseHandshakeAddress(address) };
}

function parseHandshakeAddress(text: string): Address {
  const address = parseHostOrAddress(text, DEFAULT_HANDSHAKE_PORT, "--data-parallel-address");
  if (isWildcard(address.host)) throw invalid("--data-parallel-address", "must be one that ranks can dial", text);
  return address;
}

/** A CUDA engine uses one GPU. A worker's ranks take those in its CUDA_VISIBLE_DEVICES in turn. */
export function gpusOfRanks(ranks: number, visible = "0"): string[] {
  const ids = visible.split(",").map((id) => id.trim());
  return Array.from({ length: ranks }, (_, index) => ids[index % ids.length]!);
}
