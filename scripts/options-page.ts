import { COMMANDS, type CommandSpec, type LoadedCommand } from "../src/cli/command-table.js";
import { OPTION_GROUPS } from "../src/cli/options/option-groups.js";
import { describeOption, sectionsOf } from "../src/cli/options/option-help.js";
import type { OptionSpec } from "../src/cli/options/option-spec.js";

export const OPTIONS_PAGE = "docs/reference/options.md";

const INTRODUCTION = `<!-- \`npm run options\` writes this page from src/cli. Edit an option where it is defined. -->

# Commands and options

\`stator COMMAND --help\` prints the same for one command. There are three ways to give an option, and the first wins:

1. A flag: \`--max-queue 64\`. One that takes a list may be repeated, or have commas between its values.
2. A variable, named after the option's last flag: \`STATOR_MAX_QUEUE=64\`. A switch takes \`true\` or \`false\`.
3. For \`stator up -f\`, a key of the mesh file: \`max-queue: 64\`.

\`stator up\` hands each option to those of its processes that take it.`;

interface Leaf extends LoadedCommand {
  name: string;
  usage: string;
  summary: string;
  examples: string[];
}

/** Every command that runs something, with its options. */
export async function leavesOf(specs: CommandSpec[] = Object.values(COMMANDS).flat(), parent = ""): Promise<Leaf[]> {
  const leaves = specs.map(async (spec) => {
    const usage = parent + spec.usage;
    if ("commands" in spec) return leavesOf(spec.commands, `${usage} `);
    return [{ ...spec, ...(await spec.load()), usage, name: usage.replace(/ [<[].*/, "") }];
  });
  return (await Promise.all(leaves)).flat();
}

export async function optionsPage(): Promise<string> {
  const leaves = await leavesOf();
  const index = leaves.map(({ name, summary }) => [link(name, `stator ${name}`), plain(summary)]);
  const parts = [
    INTRODUCTION,
    table(["Command", "What it does"], index),
    ...leaves.flatMap(commandSection),
    ...Object.entries(OPTION_GROUPS).flatMap(([group, heading]) => [`## ${heading}`, groupTable(group, leaves)]),
  ];
  return `${parts.join("\n\n")}\n`;
}

function commandSection({ name, usage, examples, options, common }: Leaf): string[] {
  const [first, ...groups] = sectionsOf(options, common);
  const rows = first!.options.map(([option, spec]) => cellsOf(option, spec));
  return [
    `## stator ${name}`,
    ...(usage === name ? [] : [`Usage: \`stator ${usage}\``]),
    ["```sh", ...examples, "```"].join("\n"),
    table(["Option", "Meaning"], rows),
    ...(groups.length > 0 ? [`More options: ${groups.map(({ heading }) => link(heading)).join("; ")}.`] : []),
  ];
}

/** One flag may mean different things to different commands, and then has a row for each meaning. */
function groupTable(group: string, leaves: Leaf[]): string {
  const uses = leaves.flatMap(({ name: command, options }) =>
    Object.entries(options)
      .filter(([, spec]) => spec.group === group)
      .map(([name, spec]) => ({ row: cellsOf(name, spec).join(" | "), command })),
  );
  const commandsOf = (row: string): string[] => uses.filter((use) => use.row === row).map((use) => use.command);
  const rows = [...new Set(uses.map(({ row }) => row))].map((row) => [row, commandsOf(row).join(", ")]);
  return table(["Option", "Meaning", "Commands"], rows);
}

function cellsOf(name: string, spec: OptionSpec): string[] {
  const { flags, description } = describeOption(name, spec);
  return [`\`${flags.replaceAll("|", "\\|")}\``, plain(description)];
}

/** Keeps Markdown from reading a help's text as markup, and sets its flags as code. */
function plain(text: string): string {
  return text.replace(/[|*<]/g, "\\$&").replace(/(?<![\w`-])--[a-z][a-z-]*/g, "`$&`");
}

function link(text: string, heading = text): string {
  return `[${text}](#${heading.toLowerCase().replaceAll(",", "").replaceAll(" ", "-")})`;
}

function table(headings: string[], rows: string[][]): string {
  const line = (cells: string[]): string => `| ${cells.join(" | ")} |`;
  return [line(headings), `${"|---".repeat(headings.length)}|`, ...rows.map(line)].join("\n");
}
