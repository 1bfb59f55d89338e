import { spawnSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { scratchFolder } from "../common/support/scratch-folder.js";
import { type Build, RELEASES, TODAY } from "./support/builds.js";

const LIST_EXPORTS = `
  for (const [name, value] of Object.entries(await import("stator-mesh"))) {
    console.log(name, typeof value);
    for (const key of Object.getOwnPropertyNames(value)) console.log(name + "." + key);
    for (let own = value.prototype; own; own = Object.getPrototypeOf(own))
      for (const key of Object.getOwnPropertyNames(own)) console.log(name + "#" + key);
  }`;

function run(program: string, args: string[], cwd: string) {
  const { status, stdout, stderr } = spawnSync(program, args, { cwd, encoding: "utf8" });
  expect(status, stdout + stderr).toBe(0);
  return stdout;
}

const runTool = (name: string, args: string[], cwd: string) =>
  run(join(TODAY.folder, "node_modules/.bin", name), args, cwd);

function exportsOf(build: Build): string[] {
  const values = run(process.execPath, ["--input-type=module", "-e", LIST_EXPORTS], build.folder).split("\n");
  return [...values, ...Object.keys(build.manifest.exports), ...Object.keys(build.manifest.bin)];
}

/** A program that compiles only if today's types offer all that the release's did. */
function typeComparison(release: Build): string {
  // By path: tsc takes two packages of one name and version to be the same, and would compare one with itself.
  const entryOf = (build: Build) => JSON.stringify(join(build.folder, build.manifest.exports["."].default));
  const declarations = release.read(release.manifest.exports["."].types);
  const exported = [...declarations.matchAll(/^export (?:type )?\{(.*?)\}/gms)];
  const names = exported.flatMap(([, list]) => list.match(/\w+(?=\s*(,|$))/g));
  const values = new Set(exportsOf(release).map((line) => line.split(" ")[0]));
  expect(names).toEqual(expect.arrayContaining(["connect", "Mesh"]));
  const checks = names.map((name) => {
    const of = values.has(name) ? "typeof " : "";
    return `nothing(null! as Lost<${of}Old.${name}, ${of}New.${name}, "${name}", [0, 0]>);`;
  });
  return [
    `import type * as Old from ${entryOf(release)};`,
    `import type * as New from ${entryOf(TODAY)};`,
    `import type { Lost } from ${JSON.stringify(join(TODAY.folder, "test/release/support/lost.js"))};`,
    "declare function nothing(lost: never): void;",
    ...checks,
  ].join("\n");
}

describe.each(RELEASES)("the package keeps, from $name,", (release) => {
  test("every export, and every member of one", () => {
    const released = exportsOf(release);
    expect(released).toContain("GatewayClient#generate");
    expect(released).toBeKeptIn(exportsOf(TODAY));
  });

  test("every type, with its members and their members", () => {
    const folder = scratchFolder();
    writeFileSync(join(folder, "compare.mts"), typeComparison(release));
    const nodeTypes = ["--types", "node", "--typeRoots", join(TODAY.folder, "node_modules/@types")];
    const options = ["--noEmit", "--strict", "--skipLibCheck", "--noErrorTruncation", "--module", "nodenext"];
    expect(runTool("tsc", [...options, ...nodeTypes, "compare.mts"], folder)).toBe("");
  });

  test("its protos, by `buf breaking`", () => {
    expect(runTool("buf", ["breaking", "--against", release.folder], TODAY.folder)).toBe("");
  });
});
