import { type Command, Option } from "commander";
import { z } from "zod";
import { OPTION_GROUPS } from "./option-groups.js";
import { flagOf, type OptionSpec, type OptionSpecs } from "./option-spec.js";

export interface OptionSection {
  heading: string;
  options: [name: string, spec: OptionSpec][];
}

/** First the `common` options and those that have no group, and then what is left of each group. */
export function sectionsOf(specs: OptionSpecs, common: readonly string[] = []): OptionSection[] {
  const others = Object.entries(specs).filter(([name]) => !common.includes(name));
  const inGroup = (group?: string): OptionSection["options"] => others.filter(([, spec]) => spec.group === group);
  const first = common.map((name): [string, OptionSpec] => [name, specs[name]!]);
  return [
    { heading: "Options", options: [...first, ...inGroup(undefined)] },
    ...Object.entries(OPTION_GROUPS).map(([group, heading]) => ({ heading, options: inGroup(group) })),
  ].filter(({ options }) => options.length > 0);
}

/** An option's flags, and its help with its choices and its default. */
export function describeOption(name: string, spec: OptionSpec): { flags: string; description: string } {
  const { schema, placeholder, help, alias, short, size } = spec;
  const { type, enum: choices, default: fallback } = z.toJSONSchema(schema);
  // A default that is not one value is told at the end of the help.
  const [meaning, told] = help.split(/ \((default: .*)\)$/);
  const notes = [
    choices?.join(", "),
    size && "bytes, or as 512M or 2Gi",
    fallback !== undefined && type !== "boolean" && `default: ${fallback}`,
    told,
  ].filter(Boolean);
  const otherFlag = alias ? `--${alias}, ` : short ? `-${short}, ` : "";
  return {
    // Commander names an option after its last flag.
    flags: `${otherFlag}${flagOf(name)}${type === "boolean" ? "" : ` <${placeholder}>`}`,
    description: notes.length > 0 ? `${meaning} (${notes.join("; ")})` : help,
  };
}

export function addOptions(command: Command, specs: OptionSpecs, common: readonly string[] = []): Command {
  for (const { heading, options } of sectionsOf(specs, common)) {
    for (const [name, spec] of options) {
      const { flags, description } = describeOption(name, spec);
      const flag = new Option(flags, description).helpGroup(`${heading}:`);
      if (spec.list) flag.argParser((value: string, earlier?: string) => (earlier ? `${earlier},${value}` : value));
      command.addOption(flag);
    }
  }
  return command;
}
