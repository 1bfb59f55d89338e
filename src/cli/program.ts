import { readFileSync } from "node:fs";
import { Command, Help } from "commander";
import { COMMANDS, type CommandSpec, examplesOf, nameOf } from "./command-table.js";
import { addOptions } from "./options/option-help.js";
import { resolveOptions } from "./options/option-spec.js";

const EXAMPLES = ["stator up --model HuggingFaceTB/SmolLM2-135M-Instruct", "stator chat", "stator up --help"];
const VARIABLES_NOTE = "\nAn option can also come from a variable, as --log-level from STATOR_LOG_LEVEL.";

/** Only the command that `args` ask for is loaded, and has its options. */
export async function createProgram(args: readonly string[]): Promise<Command> {
  const { version, description } = JSON.parse(readFileSync(new URL("../../package.json", import.meta.url), "utf8"));
  const program = new Command("stator").description(description).version(version);
  showExamples(program, EXAMPLES);
  for (const [heading, specs] of Object.entries(COMMANDS)) {
    for (const spec of specs) (await addCommand(program, spec, args)).helpGroup(`${heading}:`);
  }
  return program;
}

async function addCommand(parent: Command, spec: CommandSpec, args: readonly string[]): Promise<Command> {
  const command = parent.command(spec.usage).description(spec.summary);
  showExamples(command, examplesOf(spec));
  // It comes second after `help`.
  const at = args.slice(0, 2).indexOf(nameOf(spec));
  if ("commands" in spec) {
    for (const each of spec.commands) await addCommand(command, each, at < 0 ? [] : args.slice(at + 1));
  } else if (at >= 0) {
    const { options, common, run } = await spec.load();
    addOptions(command, options, common).action(() =>
      run(resolveOptions(options, command.opts()), command.args, command.opts()),
    );
    if ("logLevel" in options) command.addHelpText("after", VARIABLES_NOTE);
  }
  return command;
}

/** They go above the options. Commander would wrap them if they were part of the description. */
function showExamples(command: Command, examples: readonly string[]): void {
  const section = `${examples.length > 1 ? "Examples" : "Example"}:\n${examples.map((line) => `  ${line}\n`).join("")}`;
  command.configureHelp({
    minWidthToWrap: 30,
    formatHelp: (shown, helper) =>
      Help.prototype.formatHelp.call(helper, shown, helper).replace(/^(?=Options:$)/m, () => `${section}\n`),
  });
}
