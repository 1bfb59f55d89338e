import { z } from "zod";
import { BYTE_SIZE_RULE, parseByteSize } from "../../common/byte-size.js";
import { fromText } from "../../common/from-text.js";
import { parseWith } from "../../common/parse-with.js";
import { Code, invalid, StatorError } from "../../common/stator-error.js";
import type { OptionGroup } from "./option-groups.js";

export interface OptionSpec<Schema extends z.ZodType = z.ZodType> {
  schema: Schema;
  /** Stands for the value in the help. */
  placeholder: string;
  help: string;
  /** Its heading in the help. One without is a command's own, and is listed first. */
  group?: OptionGroup;
  alias?: string;
  /** A one-letter flag, for an option without an alias. */
  short?: string;
  /** Whether the flag may be repeated, which is the same as listing its values with commas. */
  list?: boolean;
  /** For a list of KEY=VALUE, which a mesh file may write as a mapping. */
  pairs?: boolean;
  /** For a number of bytes, which may be written with a unit. */
  size?: boolean;
  /** It is never shown, and reaches a child process as a variable, since `ps` shows flags to everyone. */
  secret?: boolean;
  /** It turns a guard on, so an empty variable, as an unfilled secret gives, is a mistake and does not mean "off". */
  guards?: boolean;
  /** A default that depends on the other options that were given. It wins over the schema's. */
  defaultFor?: (given: Settings) => unknown;
  /** A mesh file expands no variables in it. */
  verbatim?: boolean;
  /** For a URL: the variable that takes its credentials. The URL itself may hold none, since it is shown. */
  credentialsIn?: string;
}

export type OptionSpecs = Record<string, OptionSpec>;
/** What one source says, by option name. It has no entry for an option that it leaves open. */
export type Settings = Record<string, unknown>;
export type Values<Specs extends OptionSpecs> = { [Name in keyof Specs]: z.output<Specs[Name]["schema"]> };

export function option<Schema extends z.ZodType>(
  schema: Schema,
  placeholder: string,
  help: string,
  extras: Omit<OptionSpec, "schema" | "placeholder" | "help"> = {},
): OptionSpec<Schema> {
  return { schema, placeholder, help, ...extras };
}

/** A number of bytes, which may also be written as 512M or 2Gi. */
export function sizeOption<Schema extends z.ZodType>(schema: Schema, help: string): OptionSpec<Schema> {
  return option(schema, "size", help, { size: true });
}

/** Puts in `group` those of `specs` that have none yet. */
export function inGroup<Specs extends OptionSpecs>(group: OptionGroup, specs: Specs): Specs {
  const entries = Object.entries(specs).map(([name, spec]) => [name, spec.group ? spec : { ...spec, group }]);
  return Object.fromEntries(entries);
}

// Schemas that many options share.
export const text = z.string().min(1);
export const checkedText = (faultIn: (value: string) => string | undefined): z.ZodString =>
  text.superRefine((value, context) => {
    const fault = faultIn(value);
    if (fault) context.addIssue(fault);
  });
export const port = z.int().min(0).max(65_535);
export const seconds = z.number().min(0).max(86_400);
export const count = (least: number, most: number): z.ZodInt => z.int().min(least).max(most);

export const kebabCase = (name: string): string => name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`);
export const variableOf = (name: string): string => `STATOR_${kebabCase(name).replaceAll("-", "_").toUpperCase()}`;
export const flagOf = (name: string): string => `--${kebabCase(name)}`;

/** A flag wins over a variable, and that over the default. */
export function resolveOptions<Specs extends OptionSpecs>(
  specs: Specs,
  flags: Settings,
  environment: NodeJS.ProcessEnv = process.env,
): Values<Specs> {
  const given = givenOptions(specs, flags, environment);
  const entries = Object.entries(specs).map(([name, { schema, defaultFor }]) => [
    name,
    given[name] ?? defaultFor?.(given) ?? parseWith(schema, undefined, flagOf(name)),
  ]);
  return Object.fromEntries(entries) as Values<Specs>;
}

/** The same without the defaults, for a caller that has a source of its own to put before them. */
export function givenOptions(specs: OptionSpecs, flags: Settings, environment: NodeJS.ProcessEnv): Settings {
  const entries = Object.entries(specs).flatMap(([name, spec]) => {
    if (flags[name] !== undefined) return [[name, parseOption(spec, flags[name], flagOf(name))]];
    const variable = environment[variableOf(name)];
    if (variable === "" && spec.guards) throw invalid(variableOf(name), "must be unset, or not empty", "");
    // Kubernetes sets STATOR_PORT=tcp://… in every pod that can see a service named "stator".
    if (!variable || variable.startsWith("tcp://")) return [];
    return [[name, parseOption(spec, variable, variableOf(name))]];
  });
  return Object.fromEntries(entries);
}

/** `source` names the flag, variable or key in an error. */
export function parseOption(spec: OptionSpec, value: unknown, source: string): unknown {
  const { schema, secret, size, credentialsIn } = spec;
  if (credentialsIn && String(value).includes("@")) {
    const message = `${source} must hold no user or password: give credentials in ${credentialsIn}`;
    throw new StatorError(Code.InvalidArgument, message, { field: source });
  }
  const problem = secret ? schema.safeParse(value).error?.issues[0] : undefined;
  if (problem) throw new StatorError(Code.InvalidArgument, `${source} ${problem.message}`, { field: source });
  const given = fromText(schema, value);
  if (!size || typeof given !== "string") return parseWith(schema, given, source);
  const bytes = parseByteSize(given);
  if (bytes === undefined) throw invalid(source, BYTE_SIZE_RULE, given);
  return parseWith(schema, bytes, source);
}

/** The flags that give a child process these values. */
export function toFlags(specs: OptionSpecs, values: Record<string, unknown>): string[] {
  return Object.keys(specs).flatMap((name) => {
    const value = values[name];
    if (value === undefined || value === false || specs[name]!.secret) return [];
    return value === true ? flagOf(name) : `${flagOf(name)}=${value}`;
  });
}

/** The variables that give a child process the values that `toFlags` leaves out. */
export function toSecretVariables(specs: OptionSpecs, values: Record<string, unknown>): Record<string, string> {
  const names = Object.keys(specs).filter((name) => specs[name]!.secret && values[name] !== undefined);
  return Object.fromEntries(names.map((name) => [variableOf(name), String(values[name])]));
}

/** A child gets each of these options as a flag, so a variable that was meant for its parent must not reach it. */
export function environmentWithout(specs: OptionSpecs): NodeJS.ProcessEnv {
  const variables = Object.keys(specs).map(variableOf);
  return Object.fromEntries(Object.entries(process.env).filter(([name]) => !variables.includes(name)));
}
