import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { afterAll, expect, onTestFinished, test, vi } from "vitest";
import { Code } from "../../../src/common/stator-error.js";
import { GrammarCompiler } from "../../../src/engine/grammar/grammar-compiler.js";
import { GrammarHosts } from "../../../src/engine/grammar/grammar-hosts.js";
import { GrammarMatcher } from "../../../src/engine/grammar/grammar-matchers.js";
import { loadXGrammar } from "../../../src/engine/grammar/xgrammar.js";
import { faultIn, SCHEMAS } from "../../support/schemas.js";
import { BYTES, never, realVocabulary, schemaForm, Walker } from "./walks.js";

const { vocabulary } = await realVocabulary();
const walker = new Walker(BYTES);
afterAll(() => walker.compiler.close());

/** The whole vocabulary is tried at each of its thousands of places: minutes of work. */
const slow = (extra = 0) => schemaForm({ type: "string", pattern: `^[ -~]{${3000 + extra}}$` });
const quick = (value = 0) => schemaForm({ const: value });

function compilerWith(limits, source = () => vocabulary) {
  const compiler = new GrammarCompiler(source, limits);
  onTestFinished(() => compiler.close());
  return compiler;
}

test("the vocabulary is read once, when it is first needed, and equal constraints share a result", async () => {
  const source = vi.fn(() => BYTES);
  const compiler = compilerWith({ cachedGrammars: 2 }, source);
  expect(source).not.toHaveBeenCalled();
  const [first, twin] = await Promise.all([compiler.compile(quick(), never), compiler.compile(quick(), never)]);
  expect(twin).toBe(first);
  expect(await compiler.compile(quick(), never)).toBe(first);
  for (const value of [1, 2]) await compiler.compile(quick(value), never);
  expect(await compiler.compile(quick(), never)).not.toBe(first);
  expect(source).toHaveBeenCalledOnce();
});

test("a slow compile holds up no other, and ends with the last request that wants it", async () => {
  const compiler = compilerWith({ compileMs: 600_000, pending: 2 });
  const [one, other] = [new AbortController(), new AbortController()];
  const outcomes = [one, other].map(({ signal }) => compiler.compile(slow(), signal).catch((reason) => reason));
  await compiler.compile(quick(), never);
  one.abort("one left");
  expect(await outcomes[0]).toBe("one left");

  const last = compiler.compile(slow(1), never).catch((error) => error);
  await expect(compiler.compile(quick(1), never)).rejects.toMatchObject({ code: Code.ResourceExhausted });
  other.abort("the other left");
  expect(await outcomes[1]).toBe("the other left");
  await compiler.compile(quick(1), never);
  await compiler.close();
  expect(await last).toMatchObject({ code: Code.Unavailable });
});

const refusal = (words: string) => ({
  code: Code.InvalidArgument,
  field: "json_schema",
  message: expect.stringContaining(words),
});

test("a compile past the time limit is refused, and the next one works", async () => {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  onTestFinished(() => void vi.useRealTimers());
  const compiler = compilerWith({ compileMs: 2500 });
  const outcome = compiler.compile(slow(), never).catch((error) => error);
  await vi.waitUntil(() => vi.getTimerCount() > 0, 60_000);
  const cpu = vi.spyOn(process, "cpuUsage").mockReturnValue({ user: 0, system: 0 });
  onTestFinished(() => cpu.mockRestore());
  // Time in which the host gave it no CPU does not count.
  vi.advanceTimersByTime(60_000);
  expect(vi.getTimerCount()).toBe(1);
  cpu.mockReturnValue({ user: 2_500_000, system: 0 });
  vi.advanceTimersByTime(2500);
  expect(await outcome).toMatchObject(refusal("takes more than 2500 ms"));
  expect(await compiler.compile(quick(), never)).toBeDefined();
});

test("a compile past the memory limit is refused, and the next one works", async () => {
  const compiler = compilerWith({ compileBytes: 0 });
  const large = schemaForm({ enum: Array.from({ length: 9000 }, (_, index) => `${index} of many`) });
  await expect(compiler.compile(large, never)).rejects.toMatchObject(refusal("needs more than 0 MiB"));
  expect(await compiler.compile(quick(), never)).toBeDefined();
});

async function watchedHosts() {
  const instantiate = vi.fn(await loadXGrammar());
  return { hosts: new GrammarHosts(instantiate), instances: () => instantiate.mock.results.map(({ value }) => value) };
}

test("when XGrammar fails on one sequence, the others with that grammar carry on", async () => {
  const { hosts, instances } = await watchedHosts();
  const grammar = await walker.compile({ const: "ab" });
  const [victim, bystander] = [new GrammarMatcher(hosts, grammar), new GrammarMatcher(hosts, grammar)];
  for (const matcher of [victim, bystander]) expect(matcher.accept(0x22)).toBe(true);
  new Uint8Array(instances()[0].memory.buffer).fill(0xff);
  expect(victim.accept(0x61)).toBe(false);
  victim.close();
  expect(walker.allowed(bystander)).toEqual([0x61]);
  expect([...Buffer.from('ab"'), walker.stop].every((token) => bystander.accept(token))).toBe(true);
});

test("closed matchers leave nothing in XGrammar's memory", async () => {
  const { hosts, instances } = await watchedHosts();
  const grammar = await walker.compile({ type: "string", maxLength: 100 });
  const used = (rounds: number) => {
    for (let round = 0; round < rounds; round++) {
      const matcher = new GrammarMatcher(hosts, grammar);
      for (const token of Buffer.from('"some words')) matcher.accept(token);
      matcher.close();
    }
    return new Uint32Array(instances()[0].memory.buffer).findLastIndex((word) => word !== 0) * 4;
  };
  const before = used(100);
  expect(used(2000) - before).toBeLessThan(8000);
  expect(instances()).toHaveLength(1);
});

test("a grammar outlives its compiler", async () => {
  const compiler = compilerWith({}, () => BYTES);
  const grammar = await compiler.compile(schemaForm(SCHEMAS.person), never);
  await compiler.close();
  expect(faultIn(await walker.walk(grammar, "seed"), SCHEMAS.person)).toBeUndefined();
});

test("XGrammar prints nothing, and an idle compiler does not hold a process open", async () => {
  const module = (name: string) => new URL(`../../../dist/engine/grammar/${name}.js`, import.meta.url);
  const script = `
    import { GrammarCompiler } from "${module("grammar-compiler")}";
    import { GrammarMatchers } from "${module("grammar-matchers")}";
    import { packVocabulary } from "${module("vocabulary")}";
    const compiler = new GrammarCompiler(() => packVocabulary(3, (id) => Buffer.from(["", "", "1"][id]), [0]));
    const grammar = await compiler.compile({ case: "jsonSchema", value: "{}" }, new AbortController().signal);
    const matcher = await new GrammarMatchers().open(grammar);
    // XGrammar warns of a special token.
    console.log(matcher.accept(1), matcher.accept(2));`;
  const output = await promisify(execFile)(process.execPath, ["--input-type=module", "-e", script], {
    timeout: 60_000,
  });
  expect(output).toEqual({ stdout: "false true\n", stderr: "" });
});
