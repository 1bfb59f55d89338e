// Times routing decisions over a million indexed blocks, among 10 and among 1,000 workers, and weighs the index.
import { randomFillSync } from "node:crypto";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import type { Prompt } from "../src/router/prompt.js";
import { Router } from "../src/router/router.js";
import { createPolicy } from "../src/router/routing-policy.js";
import { DEFAULT_PREFILL_WEIGHT } from "../src/router/scorers/cache-miss.js";
import type { Target } from "../src/router/target.js";
import { median, printTable } from "./support/command-line.js";

const BLOCKS = 1_000_000;
const BLOCK_SIZE = 16;
const DECISIONS = 20_000;
const ROUNDS = 7;
/** Requests that stay booked, so that workers differ in load and there are expected blocks to look through. */
const IN_FLIGHT = 256;

interface Shape {
  name: string;
  /** Blocks that every worker holds and every prompt starts with. */
  shared: number;
  /** Blocks of a conversation, after those. */
  own: number;
  /** How many workers hold each conversation. */
  copies: number;
}

const SHAPES: Shape[] = [
  { name: "256 tokens, 64 on every worker", shared: 4, own: 12, copies: 1 },
  { name: "4,096 tokens, 512 on every worker", shared: 32, own: 224, copies: 1 },
  { name: "4,096 tokens, each on two workers", shared: 0, own: 256, copies: 2 },
];

setFlagsFromString("--expose-gc");
const collectGarbage: () => void = runInNewContext("gc");

function memoryInUse(): number {
  // Array buffers are freed a collection later than the objects that hold them.
  for (let pass = 0; pass < 3; pass++) collectGarbage();
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  return heapUsed + arrayBuffers;
}

interface Mesh {
  router: Router;
  targets: Target[];
  prompts: Prompt[];
  bytesPerBlock: number;
}

function build(workers: number, { shared, own, copies }: Shape): Mesh {
  const system = randomFillSync(new BigUint64Array(shared));
  const conversations = Array.from({ length: Math.ceil((BLOCKS - shared * workers) / own / copies) }, () => {
    const hashes = randomFillSync(new BigUint64Array(shared + own));
    hashes.set(system);
    return hashes;
  });
  const before = memoryInUse();
  const router = new Router(createPolicy({ router: "kv", prefillWeight: DEFAULT_PREFILL_WEIGHT }));
  const targets = Array.from({ length: workers }, () => router.view.addTarget(BLOCK_SIZE));
  for (const [index, hashes] of conversations.entries()) {
    for (let copy = 0; copy < copies; copy++) router.view.store(targets[(index + copy) % workers]!, [...hashes]);
  }
  const bytesPerBlock = (memoryInUse() - before) / BLOCKS;
  // A follow-up: the last quarter of each prompt is new.
  const prompts = conversations.map((hashes) => {
    randomFillSync(hashes.subarray(Math.floor(hashes.length * 0.75)));
    return { tokenCount: hashes.length * BLOCK_SIZE, hashes: () => hashes };
  });
  return { router, targets, prompts, bytesPerBlock };
}

/** Microseconds to pick a worker. Booking costs the same among any number of workers, and is left out. */
function timeDecisions({ router, targets, prompts }: Mesh): number {
  const promptAt = (turn: number): Prompt => prompts[(turn * 7919) % prompts.length]!;
  const bookings = Array.from({ length: IN_FLIGHT }, (_, turn) =>
    router.book(router.decide(targets, promptAt(turn)), promptAt(turn)),
  );
  const start = performance.now();
  for (let turn = 0; turn < DECISIONS; turn++) router.decide(targets, promptAt(turn));
  const elapsed = performance.now() - start;
  for (const booking of bookings) booking.release();
  return (1000 * elapsed) / DECISIONS;
}

const rows = SHAPES.map((shape) => {
  const meshes = [build(10, shape), build(1000, shape)];
  const rounds = Array.from({ length: ROUNDS }, () => meshes.map(timeDecisions));
  const [few, many] = meshes.map((_, index) => median(rounds.map((round) => round[index]!))) as [number, number];
  const bytes = meshes.map(({ bytesPerBlock }) => bytesPerBlock.toFixed(0));
  return [shape.name, few.toFixed(1), many.toFixed(1), (many / few).toFixed(2), bytes.join(" / ")];
});
printTable(["Prompts", "µs among 10", "µs among 1,000", "Ratio", "Bytes a block, 10 / 1,000"], rows);
