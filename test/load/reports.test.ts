import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { compareReports, comparisonText, readReport, reportPage, reportText } from "../../src/load/index.js";
import { scratchFolder } from "../common/support/scratch-folder.js";
import { reportOf, success } from "./support/samples.js";

const slow = reportOf([success({ firstTokenAt: 400, cachedTokens: 0 })], { label: "slow" });
const fast = reportOf([success()], { label: "fast" });

test("the table gives the figures, and says what is not known or not real", () => {
  const text = reportText(reportOf([success({ cachedTokens: undefined, sentAt: 40 })], { simulated: true }));
  expect(text).toMatch(/Time to first token( +100 ms){4}\n/);
  expect(text).toMatch(/Output tokens +5 \(10\/s\)/);
  expect(text).toMatch(/Cache hit rate +not reported/);
  expect(text).toContain("simulated engine");
  expect(text).toContain("sent requests 40 ms late");
  expect(reportText(fast)).not.toMatch(/simulated|late /);
});

test("a comparison divides by the first run, but never by 0", () => {
  const text = comparisonText([slow, fast]);
  expect(text).toMatch(/Time to first token, mean +400 ms +100 ms \(0.25x\)/);
  expect(text).toMatch(/Cache hit rate +0.0% +50.0%\n/);
  expect(reportPage([slow, fast])).toContain('<span class="ratio good">0.25x</span>');
  expect(reportPage([fast, slow])).toContain('<span class="ratio bad">4.00x</span>');
});

test("a comparison tells runs apart, and says which did other work", () => {
  const other = { ...fast, workload: { name: "shared-prefix", settings: { seed: 1 } } };
  expect(compareReports([fast, fast, other])).toMatchObject({
    labels: ["fast #1", "fast #2", "fast #3"],
    caveats: ["fast #3: Its workload or load is not the first run's."],
  });
});

test("names and messages stay text", () => {
  const name = '<b a="1">&\x1b[2J';
  const failure = { ok: false as const, dueAt: 0, endedAt: 1, kind: name, message: name };
  const targets = [{ url: name, model: name, engines: [name] }];
  const report = reportOf([success({ worker: name }), failure], { label: name, startedAt: name, targets });
  for (const page of [reportPage([report]), reportPage([report, report])]) {
    expect(page).toContain("&#60;b a=&#34;1&#34;&#62;&#38;");
    expect(page).not.toMatch(/<b |a="1"/);
  }
  expect(reportText(report) + comparisonText([report, fast])).not.toContain("\x1b");
});

test("the page needs nothing from outside, and plots only what was measured", () => {
  const empty = reportOf([]);
  const plots = (reports) => reportPage(reports).match(/<svg/g)?.length ?? 0;
  expect([plots([fast]), plots([empty, fast]), plots([empty])]).toEqual([6, 6, 0]);
  expect(plots([reportOf([success({ cachedTokens: undefined, worker: undefined })])])).toBe(4);
  const all = reportPage([empty, slow, fast]) + reportPage([empty]) + reportText(empty);
  expect(all).not.toMatch(/NaN|Infinity|undefined|false|<script|<link|src=|href=|url\(/);
});

test("a saved report reads back, and anything else is refused by name", async () => {
  const path = join(scratchFolder(), "report.json");
  const read = (content: string | Buffer) => {
    writeFileSync(path, content);
    return readReport(path);
  };
  expect(await read(JSON.stringify(fast))).toEqual(fast);
  expect(await read(Buffer.from(`\uFEFF${JSON.stringify(fast)}`, "utf16le"))).toEqual(fast);
  await expect(read(JSON.stringify({ ...fast, formatVersion: 2 }))).rejects.toThrow("formatVersion must be 1, got 2");
  await expect(read("Duration 3 s")).rejects.toThrow(`cannot read the report ${path}`);
});
