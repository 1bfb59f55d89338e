import { mkdtemp, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { runIsolated } from "../chaos/isolate.js";
import { lacks } from "../support/programs.js";

const isRoot = process.getuid?.() === 0;
if (!isRoot) process.stderr.write("\nSKIPPING the Nomad test: it makes namespaces, so it needs root\n");

describe.skipIf(!isRoot || ["nomad", "consul", "unshare", "ip"].some(lacks))("the Nomad job, under load", () => {
  let report;

  beforeAll(async () => {
    const directory = await mkdtemp(join(tmpdir(), "stator-nomad-"));
    const reportPath = join(directory, "report.json");
    const code = await runIsolated(new URL("nomad-scenario.ts", import.meta.url), { reportPath }, 240_000);
    if (code !== 0) throw new Error(`the scenario exited with ${code}`);
    report = JSON.parse(await readFile(reportPath, "utf8"));
    return () => rm(directory, { recursive: true });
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
    expect(report.exitCodes).toEqual(Array(3).fill("0, signal 0"));
  });

  test("the gateway demands the key from Nomad's variables", () => {
    expect(report.statusWithoutKey).toBe(401);
  });
});
