import { beforeAll, describe, expect, test } from "vitest";
import { lacks } from "../support/programs.js";
import { runScenario } from "./support.js";

const isRoot = process.getuid?.() === 0;
if (!isRoot) process.stderr.write("\nSKIPPING the Nomad test: it makes namespaces, so it needs root\n");

const cannotRun = !isRoot || ["nomad", "consul", "unshare", "ip"].some(lacks);

describe.skipIf(cannotRun)("the Nomad job, under load", () => {
  let report;

  beforeAll(async () => {
    report = await runScenario("nomad-scenario.ts", {}, 240_000);
  });

  test("scales up and down without replacing a worker, and a roll replaces them all", () => {
    const { first, up, down, rolled } = report.workers;
    expect(up).toEqual(expect.arrayContaining(first));
    expect(up).toEqual(expect.arrayContaining(down));
    expect(new Set([...up, ...rolled]).size).toBe(5);
  });

  test("every answer equals an undisturbed one, also those that moved", () => {
    for (const [client, answers] of report.answers.entries()) {
      expect(report.undisturbed[client]).toEqual({ text: expect.stringMatching(/.{10}/s), finishReason: "length" });
      expect(answers.length).toBeGreaterThan(1);
      for (const answer of answers) expect(answer).toEqual(report.undisturbed[client]);
    }
    expect(report.metrics).toMatch(/^stator_failovers_total\{model="tiny"\} [1-9]/m);
  });

  test("each worker that Nomad stops drains, and is not killed", () => {
    expect(report.exitCodes).toEqual(Array(3).fill("exit code 0"));
  });

  test("the gateway demands the key from Nomad's variables", () => {
    expect(report.statusWithoutKey).toBe(401);
  });
});

// In the full form the planner removes the second worker by itself, the leader is killed, and its successor wakes the model.
const isFull = process.env.STATOR_TEST_FULL_PLANNER === "1";
const LIMIT_MS = isFull ? 900_000 : 280_000;

describe.skipIf(cannotRun)("planners of the Nomad job, with real workers under load", () => {
  let report;

  beforeAll(async () => {
    report = await runScenario("planner-scenario.ts", { isFull }, LIMIT_MS);
    if (isFull) console.error(report.logs.join("\n"));
  }, LIMIT_MS + 20_000);

  test("scale from zero, up, down and to zero, and tell Nomad why", () => {
    expect(report.changes.slice(0, 3)).toEqual([
      "0 to 1: a request asked for it",
      expect.stringMatching(/^1 to 2: .* needs [\d.]+ replicas/),
      expect.stringMatching(isFull ? /^2 to 1: at most [\d.]+ replicas were wanted/ : /^2 to 1: an operator/),
    ]);
    expect(report.changes).toContainEqual(expect.stringMatching(/ to 0: it has had no request for 4 s/));
  });

  test("fail no request, and let each worker drain", () => {
    expect(report.answers.length).toBeGreaterThan(9);
    for (const answer of report.answers)
      expect(answer).toEqual({ text: expect.stringMatching(/^ four, five/), finishReason: "length" });
    expect(new Set(report.exits)).toEqual(new Set(["exit code 0"]));
  });

  test("lead one at a time", () => {
    expect(report.leadersAtFirst).toBe(1);
    expect(report.logs[0]).toMatch(/scaling the service worker from 1 to 2/);
    expect(report.logs[1]).toMatch(/leads.*scaling the service worker from \d to 0/s);
  });
});
