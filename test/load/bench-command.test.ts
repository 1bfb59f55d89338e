import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, expect, test } from "vitest";
import { BENCH_OPTIONS, runBench } from "../../src/cli/commands/bench.js";
import { resolveOptions } from "../../src/cli/options/option-spec.js";
import { scratchFolder } from "../common/support/scratch-folder.js";
import { killAll, runStator, StatorProcess } from "../support/stator-process.js";
import { answer, scriptedServer } from "./support/scripted-server.js";

afterEach(killAll);

test("replays a trace, saves its reports, and compares them", async () => {
  const { url, received } = await scriptedServer();
  const folder = scratchFolder();
  const [trace, saved, page] = ["trace.jsonl", "run.json", "runs.html"].map((name) => join(folder, name));
  writeFileSync(trace, '{"timestamp": 0, "input_length": 600, "output_length": 9, "hash_ids": [0, 1]}\n'.repeat(3));
  const run = await runStator([
    "bench",
    "--url",
    url,
    "--trace",
    trace,
    "--requests=2",
    "--shrink=4",
    "--save-json",
    saved,
  ]);
  expect(run).toMatchObject({ code: 0, stdout: expect.stringMatching(/Cache hit rate +40.0%/) });
  expect(run.output).toContain("100% of 2 requests");
  expect(received.map(({ body }) => body.prompt.length)).toEqual([150, 150]);

  const comparison = await runStator(["bench", "--compare", saved, saved, "--save-html", page]);
  expect(comparison.stdout).toMatch(/Cache hit rate +40.0% +40.0% \(1.00x\)/);
  expect(readFileSync(page, "utf8")).toContain("<h1>mooncake #1 vs mooncake #2</h1>");
});

test("Ctrl-C gives the report so far", async () => {
  const { url } = await scriptedServer((response, index) => (index < 3 ? answer(response) : bench.kill("SIGINT")));
  const bench = new StatorProcess(["bench", "--url", url, "--workload=multi-turn", "--concurrency=1", "--json"]);
  await bench.exited;
  expect(JSON.parse(bench.stdout)).toMatchObject({ formatVersion: 1, interrupted: true, requests: { succeeded: 3 } });
});

test("fails if no request is answered", async () => {
  const { url } = await scriptedServer((response) => response.writeHead(500).end("broken"));
  const { code, stdout } = await runStator(["bench", "--url", url, "--requests=2"]);
  expect(stdout).toMatch(/HTTP 500 +2 +broken/);
  expect(code).toBe(1);
});

test.each([
  [{ rate: "fast" }, [], '--rate must be a number, got "fast"'],
  [{ concurrency: "20000" }, [], "--concurrency must be at most 10000, got 20000"],
  [{ turns: "9" }, [], "--turns must be left out of the shared-prefix workload, got 9"],
  [{ workload: "mooncake" }, [], "--trace must name a file for the mooncake workload, got nothing"],
  [{ saveHtml: "no/such/folder.html" }, [], "cannot write no/such/folder.html: ENOENT"],
  [{ saveJson: "." }, [], "cannot write .: it is a folder"],
  [{ compare: true }, ["a.json"], "--compare must have 2 to 8 report files, got 1"],
  [{}, ["a.json"], 'an argument needs --compare; a URL needs --url, got "a.json"'],
])("refuses %j %j before any load", async (flags, files, message) => {
  const { url, received } = await scriptedServer();
  await expect(async () => runBench(resolveOptions(BENCH_OPTIONS, { url, ...flags }, {}), files)).rejects.toThrow(
    message,
  );
  expect(received).toEqual([]);
});
