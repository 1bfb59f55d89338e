import { readdirSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { freePorts } from "../support/consul.js";
import { type Build, RELEASES, TODAY } from "./support/builds.js";

const RECORDER = new URL("support/record-variables.mjs", import.meta.url);
/** STATOR_SUPERVISED only passes between a process and its children, which are of one build. */
const VARIABLE =
  /\b(?!STATOR_SUPERVISED)(STATOR|CONSUL|DYN|HF|HUGGING_?FACE|OTEL|XDG)_[A-Z_]+\b|\b(https?|no|HTTPS?|NO)_(proxy|PROXY)\b/g;

/** A help's options or commands under whichever headings, each as its term and its description on one line. */
function entriesOf(help: string, kind: "Options" | "Commands"): string[][] {
  const lines = help.replace(/\n {3,}/g, " ").split("\n");
  const entries = lines.filter((line) => (kind === "Options" ? /^ {2}-/ : /^ {2}(?!stator )[a-z]/).test(line));
  return entries.map((line) => line.trim().split(/ {2,}/));
}

/** Each spelling of each flag, whether it takes a value, and each of its choices. */
function flagsOf(help: string): string[] {
  return entriesOf(help, "Options").flatMap(([term, description]) => {
    const choices = /\(([\w.-]+(?:, [\w.-]+)*)(?:; default: [^)]*)?\)$/.exec(description)?.[1].split(", ") ?? [];
    const spellings = term.match(/(?<=^| )-[\w-]+/g);
    const uses = [term.includes("<") ? " VALUE" : "", ...choices.map((choice) => ` ${choice}`)];
    return spellings.flatMap((flag) => uses.map((use) => flag + use));
  });
}

/** An option's variable is named after its last flag. */
function variablesOf(help: string): string[] {
  const names = entriesOf(help, "Options").map(([term]) => term.match(/(?<=--)[\w-]+/g).at(-1));
  return names.filter((name) => name !== "help").map((name) => `STATOR_${name.replaceAll("-", "_").toUpperCase()}`);
}

async function variablesReadBy(usage: string, awaited: string[]): Promise<string[]> {
  // Should the command get as far as its work, it finds a closed port and no hub.
  const address = `127.0.0.1:${await freePorts(1)}`;
  const recorded = TODAY.with({
    NODE_OPTIONS: `--import=${RECORDER}`,
    OPTION_VARIABLES: awaited.join(),
    STATOR_URL: `http://${address}`,
    HF_HUB_OFFLINE: "1",
  });
  const [command, argument] = usage.split(" ");
  return (await recorded.run(argument?.startsWith("<") ? [command, address] : [command])).split("\n");
}

/** Some are read only in rare cases, such as a download through a proxy, so this searches the built code. */
function variablesNamedIn(build: Build): string[] {
  const files = readdirSync(join(build.folder, "dist"), { recursive: true }).filter((file) => file.endsWith(".js"));
  return files.flatMap((file) => build.read(join("dist", file)).match(VARIABLE) ?? []);
}

/** Every key that the schema allows, as a path, and every choice of a key that has a fixed set. */
function meshFileKeysOf(build: Build): string[] {
  const root = JSON.parse(build.read(build.manifest.exports["./mesh.schema.json"]));
  const keysOf = (schema, path: string): string[] => {
    if (typeof schema !== "object") return [];
    if (schema.$ref) return keysOf(root.definitions[schema.$ref.split("/").at(-1)], path);
    const alternatives = [schema.allOf, schema.anyOf, schema.oneOf, schema.then, schema.else].flat();
    return [
      path,
      ...(schema.enum ?? []).map((choice) => `${path}: ${choice}`),
      ...Object.entries(schema.properties ?? {}).flatMap(([key, value]) => keysOf(value, `${path}/${key}`)),
      ...keysOf(schema.additionalProperties, `${path}/*`),
      ...alternatives.flatMap((alternative) => keysOf(alternative, path)),
    ];
  };
  return keysOf(root, "");
}

for (const release of RELEASES) {
  const usages = entriesOf(await release.run(["--help"]), "Commands").map(([usage]) => usage);

  describe(`the command keeps, from ${release.name},`, () => {
    test("every subcommand with its arguments, and its own flags", async () => {
      const help = await TODAY.run(["--help"]);
      const shapeOf = (usage: string) => usage.replace(/(?<=[<[])\w+/g, "ARGUMENT");
      expect(usages.map(shapeOf)).toBeKeptIn(entriesOf(help, "Commands").map(([usage]) => shapeOf(usage)));
      expect(flagsOf(await release.run(["--help"]))).toBeKeptIn(flagsOf(help));
    });

    test.each(usages.filter((usage) => !usage.startsWith("help")))("every flag and variable of %s", async (usage) => {
      const [released, today] = await Promise.all(
        [release, TODAY].map((build) => build.run([usage.split(" ")[0], "--help"])),
      );
      expect(flagsOf(released)).toBeKeptIn(flagsOf(today));
      const variables = variablesOf(released);
      expect(variables).toBeKeptIn(await variablesReadBy(usage, variables));
    });

    test("every variable that has no flag", () => {
      expect(variablesNamedIn(release)).toBeKeptIn(variablesNamedIn(TODAY));
    });

    test("every key of the mesh file", () => {
      const released = meshFileKeysOf(release);
      expect(released).toContain("/services/worker/resources/cpu");
      expect(released).toBeKeptIn(meshFileKeysOf(TODAY));
    });
  });
}
