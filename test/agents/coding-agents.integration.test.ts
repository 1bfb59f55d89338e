import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { runIsolated } from "../chaos/isolate.js";
import { lacks } from "../support/programs.js";
import { lacksTemplates, sourceOf } from "../support/real-templates.js";
import { filesOf, REAL_MODEL, withFiles } from "../support/tokenizers.js";
import type { Settings } from "./scenario.js";

const BLOCK_SIZE = 16;
/** It thinks, and refuses a system message that is not the first. */
const TEMPLATE = "Qwen3.5-4B.jinja";

const isRoot = process.getuid?.() === 0;
if (!isRoot) process.stderr.write("\nSKIPPING the test of coding agents: it makes namespaces, so it needs root\n");

function sharedLength(a: number[], b: number[]): number {
  const index = a.findIndex((token, place) => token !== b[place]);
  return index < 0 ? a.length : index;
}

describe.skipIf(!isRoot || lacksTemplates || ["codex", "claude", "unshare", "ip"].some(lacks))("the real", () => {
  let report;

  beforeAll(async () => {
    const modelFolder = await mkdtemp(join(tmpdir(), "stator-agents-"));
    const changes = { "chat_template.jinja": sourceOf(TEMPLATE), "config.json": { model_type: "llama" } };
    const files = withFiles(await filesOf(REAL_MODEL), changes);
    for (const [name, bytes] of files) await writeFile(join(modelFolder, name), bytes);
    const settings: Settings = { modelFolder, blockSize: BLOCK_SIZE, reportPath: join(modelFolder, "report.json") };
    const code = await runIsolated(new URL("scenario.ts", import.meta.url), settings, 280_000);
    if (code !== 0) throw new Error(`the scenario exited with ${code}`);
    report = JSON.parse(await readFile(settings.reportPath, "utf8"));
    return () => rm(modelFolder, { recursive: true });
  });

  describe.each([
    ["Claude Code", "/v1/messages?beta=true", /prompt is too long/i],
    ["Claude Code by its default model's name", "/v1/messages?beta=true", /prompt is too long/i],
    ["Codex", "/v1/responses", /ran out of room in the model's context window/],
    ["Codex by its default model's name", "/v1/responses", /ran out of room in the model's context window/],
  ])("%s", (name, path, overflowWords) => {
    test.each([
      ["with a worker killed in the middle of a call", "first", 1],
      ["in a second conversation", "second", 0],
    ])("finishes its task %s, and sends no request twice", (_, which, failovers) => {
      const conversation = report[name][which];
      expect(conversation, conversation.stderr).toMatchObject({ code: 0, stdout: "It is done.\n", failovers });
      expect(conversation.files).toEqual({ "note.txt": "hello\n" });
      expect(conversation.exchanges).toMatchObject(Array(3).fill({ path, status: 200, msg: "request ok" }));
      expect(conversation.prompts).toHaveLength(3);
      // The command was `echo one'' two`, so only its output reads like this.
      expect(conversation.prompts[2].text).toContain("one two");
    });

    test.each(["first", "second"])("has the previous prompt cached in each later turn of the %s", (which) => {
      const { exchanges } = report[name][which];
      for (const turn of [1, 2]) {
        expect(exchanges[turn].cachedTokens).toBeGreaterThan(exchanges[turn - 1].promptTokens - BLOCK_SIZE);
      }
    });

    test("has all that a second conversation shares with the first cached", () => {
      const { first, second } = report[name];
      const shared = sharedLength(first.prompts[0].tokens, second.prompts[0].tokens);
      expect(second.exchanges[0].cachedTokens).toBe(shared - (shared % BLOCK_SIZE));
      // They differ first at the task.
      const [a, b] = [first, second].map(({ prompts }) => prompts[0].text);
      expect(b.slice(0, b.indexOf("Greet me"))).toBe(a.slice(0, a.indexOf("Write hello")));
    });

    test("recognises an overflow", () => {
      const { code, stdout, stderr, prompts } = report[name].overflow;
      expect({ code, prompts }).toEqual({ code: 1, prompts: [] });
      expect(stdout + stderr).toMatch(overflowWords);
    });
  });

  test("Codex, by its default model's name, sends its tools as an item and calls a custom one", () => {
    const { input, tools } = JSON.parse(report["Codex by its default model's name"].first.exchanges[1].body);
    expect(tools).toBeUndefined();
    const types = ["additional_tools", "custom_tool_call", "custom_tool_call_output"];
    expect(input.map(({ type }) => type)).toEqual(expect.arrayContaining(types));
  });
});
