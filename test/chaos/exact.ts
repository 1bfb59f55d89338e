// Kills and freezes workers under answers from real weights in q8, and compares each answer with an undisturbed one.
//   npx tsx test/chaos/exact.ts [--answers N] [--seed S] [--first-turns] [--stator OTHER_BUILD/dist/cli/main.js]
// Half of the answers are later turns, for which the workers get --exact-turns. With --first-turns none is, and the
// workers keep their defaults. It needs a build in dist/.
import { isDeepStrictEqual } from "node:util";
import { Command } from "commander";
import { parseCount } from "../../bench/support/command-line.js";
import { GatewayClient } from "../../src/index.js";
import { chatInput, readAnswer } from "../support/requests.js";
import { killAll, readyWorkers, STATOR, spawnGateway, spawnWorker } from "../support/stator-process.js";
import { Random } from "./random.js";
import { until } from "./until.js";

const ANSWER_TOKENS = 40;
/** Each fault moves the first turns of this many chats, and the later turns of as many more. */
const CHATS_PER_FAULT = 10;
/** A fault comes when the slowest answer has at most this many tokens. The others began sooner, and have more. */
const LATEST_FAULT = 14;
const BACKGROUND_CLIENTS = 2;
const TASKS = ["Tell a story about", "Write a poem on", "Explain to a child the history of", "List odd facts about"];
const SUBJECTS = ["a lighthouse", "bees", "the first railways", "an old map", "salt", "the moon", "chess", "a violin"];
const FOLLOW_UPS = ["Go on.", "Say that again, in other words.", "Why?", "Now make it funny, please."];

const options = new Command("test/chaos/exact.ts")
  .option("--answers <count>", "how many answers move", parseCount, 100)
  .option("--seed <number>", "chooses the chats and the moments of the faults", parseCount, 1)
  .option("--first-turns", "leave out later turns, and --exact-turns")
  .option("--stator <file>", "the build to run", STATOR)
  .parse()
  .opts();
const random = new Random(`exact ${options.seed}`);
const command = [process.execPath, options.stator];
const gateway = await spawnGateway([], { command });
const client = new GatewayClient(gateway.address);

try {
  const turns = await undisturbedTurns();
  const results = await disturb(turns);
  const moved = results.filter(({ movedAt }) => movedAt > 0).map(({ movedAt }) => movedAt);
  const equal = results.filter(({ isEqual }) => isEqual).length;
  console.log(`${moved.length} of ${turns.length} moved, after ${Math.min(...moved)} to ${Math.max(...moved)} tokens`);
  console.log(`${equal} of ${turns.length} equal the undisturbed answer`);
  process.exitCode = moved.length === turns.length && equal === turns.length ? 0 : 1;
} finally {
  await client.close();
  await killAll();
}

async function startWorker() {
  // A variable, which a build that lacks the option ignores.
  const env = options.firstTurns ? {} : { STATOR_EXACT_TURNS: "true" };
  const worker = await spawnWorker(["--join", gateway.meshAddress], { command, env });
  await untilReady(worker);
  return worker;
}

function untilReady({ id }) {
  return until(`${id} to be ready`, async () => (await readyWorkers(gateway)).some((worker) => worker.id === id), 100);
}

function ask({ messages, sampling }, worker, onOutput?) {
  const request = { input: { case: "chat" as const, value: { messages } }, sampling, workerId: worker.id };
  return readAnswer(client.generate({ ...request, maxTokens: ANSWER_TOKENS, ignoreEos: true }), onOutput);
}

/** Makes the chats on a worker of their own, which then goes, and its cache with it. */
async function undisturbedTurns() {
  const worker = await startWorker();
  const turnOf = async (chat: number, messages, fault: number) => {
    const sampling = chat % 2 === 0 ? { temperature: 0 } : { temperature: 0.8, topP: 0.95, seed: BigInt(chat) };
    const { text, tokens, workers } = await ask({ messages, sampling }, worker);
    if (workers.length !== 1) throw new Error(`an undisturbed answer ran on ${workers.join(" and ")}`);
    return { chat, messages, sampling, fault, text, tokens };
  };
  const chats = options.firstTurns ? options.answers : Math.ceil(options.answers / 2);
  const perFault = options.firstTurns ? 2 * CHATS_PER_FAULT : CHATS_PER_FAULT;
  const first = await Promise.all(
    Array.from({ length: chats }, (_, chat) => {
      const content = `${random.pick(TASKS)} ${random.pick(SUBJECTS)} and ${random.pick(SUBJECTS)}.`;
      return turnOf(chat, [{ role: "user", content }], Math.floor(chat / perFault));
    }),
  );
  const later = await Promise.all(
    first.slice(0, options.answers - chats).map(({ chat, messages, text, fault }) => {
      const added = [
        { role: "assistant", content: text },
        { role: "user", content: random.pick(FOLLOW_UPS) },
      ];
      return turnOf(chat, [...messages, ...added], fault + 1);
    }),
  );
  await worker.kill();
  return [...first, ...later];
}

/** The survivor of one fault suffers the next, so a later turn begins where its first turn is cached. */
async function disturb(turns) {
  const results = [];
  let [victim, survivor] = await Promise.all([startWorker(), startWorker()]);
  for (let fault = 0; results.length < turns.length; fault++) {
    const signal = fault % 2 === 0 ? "SIGKILL" : "SIGSTOP";
    const chosen = random.shuffled(turns.filter((turn) => turn.fault === fault));
    const stopLoad = keepBusy(survivor);
    results.push(...(await moveTogether(chosen, victim, signal)));
    await stopLoad();
    console.log(`${signal} under ${chosen.length} answers`);
    if (signal === "SIGKILL") victim = await startWorker();
    else await thaw(victim);
    [victim, survivor] = [survivor, victim];
  }
  return results;
}

function thaw(worker) {
  worker.child.kill("SIGCONT");
  return untilReady(worker);
}

/** `movedAt` is how many tokens an answer had when another worker took it up, or 0 if none did. */
function moveTogether(turns, victim, signal: string) {
  const faultAt = random.integer(1, LATEST_FAULT);
  const counts = turns.map(() => 0);
  let hasStruck = false;
  return Promise.all(
    turns.map(async (turn, index) => {
      let movedAt = 0;
      const { tokens } = await ask(turn, victim, ({ route }, count) => {
        if (route && route.workerId !== victim.id) movedAt ||= counts[index];
        counts[index] = count;
        if (!hasStruck && Math.min(...counts) >= faultAt) hasStruck = victim.child.kill(signal);
      });
      const isEqual = isDeepStrictEqual(tokens, turn.tokens);
      if (!isEqual) {
        const partedAt = turn.tokens.findIndex((token, place) => token !== tokens[place]);
        const name = `chat ${turn.chat}, ${turn.messages.length === 1 ? "first" : "later"} turn`;
        console.log(`${name}: moved after ${movedAt} tokens, and differs after ${partedAt}`);
      }
      return { movedAt, isEqual };
    }),
  );
}

/** Keeps other requests running on a worker, until the function that it returns is called. */
function keepBusy(worker) {
  let isStopped = false;
  const clients = Array.from({ length: BACKGROUND_CLIENTS }, async (_, index) => {
    for (let round = 0; !isStopped; round++) {
      const input = chatInput(`Count on from ${round}, in steps of ${index + 1}.`);
      await readAnswer(client.generate({ input, maxTokens: 8 + 5 * index, workerId: worker.id }));
    }
  });
  return () => {
    isStopped = true;
    return Promise.all(clients);
  };
}
