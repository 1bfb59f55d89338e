import fc from "fast-check";
import { afterEach, beforeEach, expect, test } from "vitest";
import { Code } from "../../src/common/stator-error.js";
import { useAwakeClock } from "../support/awake-clock.js";
import { counting, MemoryMesh, tokenAt } from "../support/memory-mesh.js";
import { MemorySiblings } from "../support/memory-siblings.js";
import { readAnswer, tokenInput } from "../support/requests.js";
import { range } from "../support/sim-scheduler.js";

let mesh: MemoryMesh;
let clock: ReturnType<typeof useAwakeClock>;
beforeEach(() => {
  clock = useAwakeClock();
  mesh = new MemoryMesh();
});
afterEach(() => mesh.close());

const POISON = 13;
const sleep = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));
const ask = (generate, first: number, fields = {}) =>
  readAnswer(generate({ input: tokenInput([first, 1]), maxTokens: 30, ...fields })).catch((error) => ({ error }));
const EXPECTED = range(30, 2).map(tokenAt);

/** Workers that `harm` themselves at a poisoned prompt, after `tokensFirst` tokens. Gives those that have. */
async function addWorkers(count: number, { tokensFirst = 0, harm = (worker): unknown => worker.kill() } = {}) {
  const [workers, ended] = [[], new Set()];
  for (const index of range(count)) {
    const handler = (start, context) =>
      counting(64, async (made) => {
        await sleep(100);
        if (start.input.value.ids[0] !== POISON || made < tokensFirst) return;
        ended.add(index);
        await harm(workers[index]);
      })(start, context);
    workers.push(await mesh.worker(handler));
  }
  return { workers, ended };
}

/** As an adapter does when its engine dies: the request fails at once, and the worker's health says so later. */
function crashEngine(worker) {
  setTimeout(() => {
    worker.health.serving = false;
  }, 1000);
  throw new Error("the engine died");
}

test.each([
  ["kills its worker", {}],
  ["kills its worker after two tokens", { tokensFirst: 2 }],
  ["crashes its worker's engine", { harm: crashEngine }],
])("a request that %s ends two, and none when it is sent again", async (_, options) => {
  const { ended } = await addWorkers(5, options);
  const { generate } = await mesh.gateway();
  for (const seed of [1n, 2n, 3n]) {
    const { error } = await clock.until(ask(generate, POISON, { sampling: { seed }, requestId: `try-${seed}` }));
    expect([error.code, ended.size]).toEqual([Code.Aborted, 2]);
  }
  expect((await clock.until(ask(generate, 5))).tokens).toEqual(EXPECTED);
  expect(mesh.logs.filter(({ message }) => message.includes("has ended workers"))).toMatchObject([
    { level: "warn", requestId: "try-1" },
  ]);
});

test("one that is sent again to the other processes of a gateway ends no more", async () => {
  const { ended } = await addWorkers(7);
  const siblings = new MemorySiblings();
  const processes = await Promise.all(range(3).map((index) => mesh.gateway({ siblings: siblings.start(index) })));
  for (const { generate } of processes.toReversed()) {
    const { error } = await clock.until(ask(generate, POISON));
    expect([error.code, ended.size]).toEqual([Code.Aborted, 2]);
  }
});

test("one that comes just after the gateway's own pause also ends two", async () => {
  const { ended } = await addWorkers(5);
  const { generate } = await mesh.gateway();
  await clock.advance(500);
  await clock.pause(1500);
  const { error } = await clock.until(ask(generate, POISON));
  expect([error.code, ended.size]).toEqual([Code.Aborted, 2]);
});

test("one that ends each worker only after a while is stopped by the failover limit, and remembered", async () => {
  const { ended } = await addWorkers(8, { tokensFirst: 5 });
  const { generate } = await mesh.gateway();
  for (const _ of range(2)) {
    const { error } = await clock.until(ask(generate, POISON));
    expect([error.code, ended.size]).toEqual([Code.Aborted, 4]);
  }
});

test("one that ends its worker at a late token, and each next as it resumes, ends three", async () => {
  const workers = [];
  const ended = new Set();
  for (const index of range(5)) {
    const handler = (start, context) =>
      counting(64, async (made) => {
        await sleep(100);
        if (start.input.value.ids.length + made < 12) return;
        ended.add(index);
        workers[index].kill();
      })(start, context);
    workers.push(await mesh.worker(handler));
  }
  const { error } = await clock.until(ask((await mesh.gateway()).generate, 5));
  expect([error.code, ended.size]).toEqual([Code.Aborted, 3]);
});

test("whatever else is running or arriving, only the request that ends workers is refused", async () => {
  const arrivals = fc.array(fc.constantFrom(0, 0, 500, 1000, 1000, 1100, 1200), { maxLength: 20 });
  const property = fc.asyncProperty(fc.integer({ min: 3, max: 6 }), arrivals, async (count, delays) => {
    mesh.close();
    mesh = new MemoryMesh();
    const { ended } = await addWorkers(count);
    const { generate, bookings } = await mesh.gateway();
    const innocent = delays.map((ms, index) => sleep(ms).then(() => ask(generate, 20 + index)));
    const { error } = await clock.until(sleep(1000).then(() => ask(generate, POISON)));
    expect([error.code, ended.size]).toEqual([Code.Aborted, 2]);
    for (const answer of await clock.until(Promise.all(innocent))) expect(answer).toMatchObject({ tokens: EXPECTED });
    expect(bookings()).toBe(0);
  });
  await fc.assert(property, { numRuns: 40 });
});

test("an answer that is unlucky three times is not blamed", async () => {
  const { workers } = await addWorkers(4);
  const { generate } = await mesh.gateway();
  const answer = ask(generate, 5);
  for (const _ of range(3)) {
    await clock.advance(700);
    workers.find(({ requests }) => requests.size > 0).kill();
  }
  expect(await clock.until(answer)).toMatchObject({ tokens: EXPECTED });
});

test("nor is one that was well under way, and loses its next worker as it resumes", async () => {
  const { workers } = await addWorkers(3);
  const { generate } = await mesh.gateway();
  const answer = ask(generate, 5);
  for (const ms of [1000, 50]) {
    await clock.advance(ms);
    workers.find(({ requests }) => requests.size > 0).kill();
  }
  expect(await clock.until(answer)).toMatchObject({ tokens: EXPECTED });
});

test("nor is one that runs from worker to worker as most of them die", async () => {
  const { workers } = await addWorkers(12);
  const { generate } = await mesh.gateway();
  const answer = ask(generate, 5);
  for (const _ of range(2)) {
    await clock.advance(100);
    const holder = workers.find(({ requests }) => requests.size > 0);
    workers.splice(workers.indexOf(holder), 1);
    for (const idle of workers.splice(0, 4)) idle.kill();
    holder.kill();
  }
  expect(await clock.until(answer)).toMatchObject({ tokens: EXPECTED });
});

test("nor one that only fails on workers that stay up", async () => {
  const { ended } = await addWorkers(3, { harm: () => Promise.reject(new Error("a bug")) });
  const { generate } = await mesh.gateway();
  const { error } = await clock.until(ask(generate, POISON));
  expect([error.code, error.message, ended.size]).toEqual([Code.Internal, "a bug", 3]);
});

test("requests that another gateway moves beside the culprit are not blamed", async () => {
  const { ended } = await addWorkers(8);
  const [first, second] = [await mesh.gateway({ listed: true }), await mesh.gateway({ listed: true })];
  const innocent = range(8).map((index) => ask(second.generate, 20 + index));
  const poisoned = ask(first.generate, POISON, { workerId: "worker-1" });
  const pinned = range(7).map((index) => ask(second.generate, 40 + index, { workerId: "worker-1" }));
  expect([(await clock.until(poisoned)).error.code, ended.size]).toEqual([Code.Aborted, 2]);
  for (const answer of await clock.until(Promise.all([...innocent, ...pinned])))
    expect(answer).toMatchObject({ tokens: EXPECTED });
});

test("hundreds of suspects do not wait for each other for long", async () => {
  const { workers } = await addWorkers(2);
  const { generate } = await mesh.gateway();
  const answers = Promise.all(range(200).map(() => ask(generate, 5, { workerId: workers[0].id, maxTokens: 2 })));
  while (workers[0].requests.size < 200) await new Promise(setImmediate);
  workers[0].kill();
  for (const answer of await clock.until(answers, 5000)) expect(answer).toMatchObject({ workers: [workers[1].id] });
});
