import { readFileSync } from "node:fs";
import { split } from "shlex";
import { describe, expect, test } from "vitest";
import { leavesOf, OPTIONS_PAGE, optionsPage } from "../../scripts/options-page.js";
import { flagOf, resolveOptions } from "../../src/cli/options/option-spec.js";
import { createProgram } from "../../src/cli/program.js";

async function commandOf(name: string, args = name.split(" ")) {
  const program = await createProgram(args);
  const find = (parent, word) => parent.commands.find((each) => each.name() === word);
  return { program, command: name.split(" ").reduce(find, program) };
}

test("the options' page is what `npm run options` writes", async () => {
  expect(readFileSync(OPTIONS_PAGE, "utf8")).toBe(await optionsPage());
});

test.each([
  ["up", ["help", "up"]],
  ["models pull", ["models", "help", "pull"]],
])("the help command knows the options of %s", async (name, args) => {
  expect((await commandOf(name, args)).command.helpInformation()).toContain("--precision <bits>");
});

describe.each(await leavesOf())("stator $name", ({ name, options, examples }) => {
  test("has help with an example, then a few options, and every option once", async () => {
    const help: string = (await commandOf(name)).command.helpInformation();
    const [, , shown, first] = help.split("\n\n");
    expect(shown).toMatch(new RegExp(`^Examples?:\n  stator ${name}\\b`));
    expect(first).toMatch(/^Options:\n/);
    expect(first.match(/^ {2}-/gm).length).toBeLessThanOrEqual(9);
    const flags = [...help.matchAll(/^ {2}(?:-\S+, )?(--[\w-]+)/gm)].map(([, flag]) => flag);
    expect(flags.toSorted()).toEqual([...Object.keys(options).map(flagOf), "--help"].toSorted());
  });

  test.each(examples)("takes %s", async (example) => {
    const args = split(example).slice(1);
    const { program, command } = await commandOf(name, args);
    command.exitOverride().action(() => expect(() => resolveOptions(options, command.opts(), {})).not.toThrow());
    await program.parseAsync(args, { from: "user" });
  });
});
