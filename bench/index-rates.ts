import { execFileSync } from "node:child_process";
import { randomFillSync } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { create } from "@bufbuild/protobuf";
import { Command } from "commander";
import { KvEventKind, KvEventService, SubscribeResponseSchema } from "../src/gen/stator/v1/kv_event_pb.js";
import { CacheReplica } from "../src/router/cache-replica.js";
import { CacheView } from "../src/router/cache-view.js";
import { methodDefinition } from "../src/rpc/grpc-codec.js";
import { runDynamoScript } from "./peers/dynamo.js";
import { median, parseCount, printTable } from "./support/command-line.js";
import { scratchFolder } from "./support/processes.js";

const options = new Command("bench/index-rates.ts")
  .description(
    "Times index events and look-ups on one core, beside Dynamo's radix tree. Both start from an event's bytes.",
  )
  .requiredOption("--dynamo-python <path>", "an interpreter that has ai-dynamo")
  .option("--rounds <count>", "runs behind each median", parseCount, 3)
  .parse()
  .opts<{ dynamoPython: string; rounds: number }>();
execFileSync("taskset", ["--all-tasks", "--pid", "--cpu-list", "0", String(process.pid)]);

const CONVERSATIONS = 4096;
const SHAPE = { workers: 32, blocks: 256, sharedBlocks: 32 };
const BLOCK_SIZE = 16;
const hashes = randomFillSync(new BigUint64Array(CONVERSATIONS * SHAPE.blocks));
const conversations = Array.from({ length: CONVERSATIONS }, (_, index) => {
  const blocks = hashes.subarray(index * SHAPE.blocks, (index + 1) * SHAPE.blocks);
  blocks.set(hashes.subarray(0, SHAPE.sharedBlocks));
  return blocks;
});
const file = join(scratchFolder(), "hashes");
writeFileSync(file, hashes);
const codec = methodDefinition(KvEventService.method.subscribe);

interface Timing {
  events: number;
  eventSeconds: number;
  lookUpSeconds: number;
  /** Every look-up's overlaps, added up. */
  matched: number;
}

/** Each event is a message of its own. `dynamo_index.py` makes the same ones. */
function timeStator(eventBlocks: number): Timing {
  const { workers, blocks: length, sharedBlocks } = SHAPE;
  const view = new CacheView(() => 0);
  const replicas = Array.from({ length: workers }, () => new CacheReplica(view, view.addTarget(BLOCK_SIZE)));
  const lastIds = replicas.map(() => 0n);
  const eventsOf = (kind: KvEventKind): [CacheReplica, Buffer][] =>
    conversations.flatMap((blocks, index) => {
      const worker = index % workers;
      const first = kind === KvEventKind.STORED && index < workers ? 0 : sharedBlocks;
      return Array.from({ length: (length - first) / eventBlocks }, (_, at): [CacheReplica, Buffer] => {
        const blockHashes = [...blocks.subarray(first + at * eventBlocks, first + (at + 1) * eventBlocks)];
        const events = [{ id: ++lastIds[worker]!, kind, blockHashes }];
        return [replicas[worker]!, codec.responseSerialize(create(SubscribeResponseSchema, { events }))];
      });
    });
  const [stores, removals] = [eventsOf(KvEventKind.STORED), eventsOf(KvEventKind.REMOVED)];
  const applyAll = (events: [CacheReplica, Buffer][]) => (): void => {
    for (const [replica, bytes] of events) replica.apply(codec.responseDeserialize(bytes) as never);
  };
  let matched = 0;
  const storeSeconds = secondsOf(applyAll(stores));
  const lookUpSeconds = secondsOf(() => {
    for (const blocks of conversations)
      for (const count of view.overlaps({ tokenCount: length * BLOCK_SIZE, hashes: () => blocks }).blocks)
        matched += count;
  });
  const eventSeconds = storeSeconds + secondsOf(applyAll(removals));
  return { events: stores.length + removals.length, eventSeconds, lookUpSeconds, matched };
}

function secondsOf(work: () => void): number {
  const startedAt = performance.now();
  work();
  return (performance.now() - startedAt) / 1000;
}

const rows = [4, 32].flatMap((eventBlocks) => {
  const rounds = Array.from({ length: options.rounds }, () => {
    const ours = timeStator(eventBlocks);
    const theirs = runDynamoScript<Timing>(options.dynamoPython, "dynamo_index.py", { ...SHAPE, eventBlocks, file });
    if (ours.events !== theirs.events || ours.matched !== theirs.matched)
      throw new Error(`the two did different work: ${JSON.stringify([ours, theirs])}`);
    return [ours, theirs];
  });
  const row = (name: string, rate: (timing: Timing) => number): string[] => {
    const [ours, theirs] = [0, 1].map((side) => median(rounds.map((round) => rate(round[side]!))));
    return [name, ours!.toFixed(0), theirs!.toFixed(0), (ours! / theirs!).toFixed(2)];
  };
  const events = row(`Events of ${eventBlocks} blocks`, ({ events, eventSeconds }) => events / eventSeconds);
  const lookUps = row(`Look-ups of ${SHAPE.blocks} blocks`, ({ lookUpSeconds }) => CONVERSATIONS / lookUpSeconds);
  return eventBlocks === 32 ? [events, lookUps] : [events];
});
printTable(["Each second", "Stator", "Dynamo", "Ratio"], rows);
