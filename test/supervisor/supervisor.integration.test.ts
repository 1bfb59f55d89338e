import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { afterEach, expect, onTestFinished, test } from "vitest";
import { Supervisor } from "../../dist/supervisor/supervisor.js";
import { events, postJson } from "../support/requests.js";
import { isAlive, killAll, readyWorkers, spawnUp } from "../support/stator-process.js";

afterEach(killAll);

const pidsOf = async (up) => (await readyWorkers(up)).map(({ pid }) => pid).sort();

test("SIGHUP to the whole group, with its output gone, cuts no stream and ends no process", async () => {
  const up = await spawnUp(["--engine=sim", "--log-level=debug"], { detached: true });
  const pids = await pidsOf(up);
  const body = { prompt: "Hi", max_tokens: 100, ignore_eos: true, stream: true };
  const finishes = [];
  for await (const { choices } of events(await postJson(`${up.url}/v1/completions`, body))) {
    finishes.push(choices[0].finish_reason);
    if (finishes.length > 1) continue;
    up.child.stdout.destroy();
    up.child.stderr.destroy();
    process.kill(-up.pid, "SIGHUP");
  }
  expect(finishes.at(-1)).toBe("length");
  expect(await pidsOf(up)).toEqual(pids);
  expect(await up.kill("SIGTERM")).toEqual({ code: 0, signal: null });
});

test("up replaces a stopped worker, and leaves the other alone", { timeout: 400_000 }, async () => {
  const up = await spawnUp(["--engine=sim"]);
  const [frozen, healthy] = await pidsOf(up);
  process.kill(frozen, "SIGSTOP");
  onTestFinished(() => void (isAlive(frozen) && process.kill(frozen, "SIGKILL")));
  await up.waitFor(new RegExp(`replacing the process with pid ${frozen} cause="the worker is frozen`), 300_000);
  await up.waitFor(/a worker has restarted/);
  await expect.poll(() => pidsOf(up)).toHaveLength(2);
  expect(await pidsOf(up)).toContain(healthy);
  expect(isAlive(frozen)).toBe(false);
});

test("replace restarts a child once, and touches no other process", async () => {
  const lines = [];
  const log = (fields, message) => lines.push(`${message} ${fields.cause ?? ""}`.trim());
  const supervisor = new Supervisor({}, { info: log, warn: log });
  onTestFinished(() => supervisor.stop(0));
  const forked = [];
  const onFork = (event) => forked.push(event.process);
  subscribe("child_process", onFork);
  await supervisor.run(["gateway", "--port=0", "--mesh-port=0", "--log-level=silent"]).started;
  unsubscribe("child_process", onFork);
  const [{ pid }] = forked;
  expect([process.pid, pid, pid].map((each) => supervisor.replace(each, "it hangs"))).toEqual([false, true, false]);
  await expect.poll(() => lines).toContain("a gateway has restarted");
  expect(lines[0]).toBe(`replacing the process with pid ${pid} it hangs`);
});
