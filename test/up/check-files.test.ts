import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { checkFiles } from "../../src/up/check-files.js";
import { parseMeshFile } from "../../src/up/mesh-file/parse-mesh-file.js";
import { planMesh } from "../../src/up/plan.js";
import { scratchFolder } from "../common/support/scratch-folder.js";
import { runStator } from "../support/stator-process.js";

const ENGINE = "engine-url: 'http://127.0.0.1:1'";

function folderWithFiles(): string {
  const folder = scratchFolder();
  for (const name of ["junk", "junk.gguf"]) writeFileSync(join(folder, name), "version: 1\nkeys:\n\t- name: a\n");
  writeFileSync(join(folder, "keys"), "version: 1\nkeys: [{name: a, key: k}]");
  writeFileSync(join(folder, "twins"), "version: 1\nkeys: [{name: a, key: k}, {name: a, key: l}]");
  return folder;
}

/** `@` stands for a folder with those files. */
function check(service: string): Promise<void> {
  const declaration = parseMeshFile(`services:\n  ${service.replaceAll("@", folderWithFiles())}`, "m.yaml");
  return checkFiles(planMesh(declaration, { given: {}, environment: {}, cores: 2 }));
}

test.each([
  ["gateway: {api-keys-file: @/nope}", "cannot read .*nope"],
  ["gateway: {api-keys-file: @/twins}", 'two API keys are named "a"'],
  ["gateway: {tls-cert: @/junk, tls-key: @/junk}", "--tls-cert .* must hold a certificate"],
  ["gateway: {mesh-cert: @/junk, mesh-key: @/junk, mesh-ca: @/junk}", "--mesh-cert must hold a certificate"],
  ["worker: {engine: sim, model: @/nope}", "--model must be a hub id, or a path that exists"],
  ["worker: {model: @/nope.gguf}", "--model must be a hub id, or a path that exists"],
  ["worker: {model: @/junk.gguf}", ".*GGUF"],
  ["worker: {lora: poet=@/nope}", "--lora must be"],
  ["encoder: {audio-model: @/nope}", "--audio-model must be"],
  [`worker: {engine: vllm, ${ENGINE}, tokenizer: @/nope}`, "--tokenizer must be"],
  [`worker: {engine: vllm, ${ENGINE}, engine-api-key-file: @/nope}`, "cannot read --engine-api-key-file"],
])("a dry run refuses %s", async (service, message) => {
  await expect(check(service)).rejects.toThrow(new RegExp(`^m.yaml:2: in the service \\w+, ${message}`));
});

test.each([
  "gateway: {api-keys-file: @/keys}",
  "worker: {model: acme/chat, lora: poet=acme/poet}",
  `worker: {engine: openai, ${ENGINE}, model: /on/its/host.gguf}`,
  `worker: {engine: vllm, ${ENGINE}, lora: poet=/on/its/host}`,
])("it passes %s", async (service) => {
  await expect(check(service)).resolves.toBeUndefined();
});

test("`up --dry-run` gives a keys file's error alone", async () => {
  const file = join(folderWithFiles(), "junk");
  expect(await runStator(["up", "--dry-run", "--engine=sim", `--api-keys-file=${file}`])).toEqual({
    code: 1,
    stdout: "",
    output: `error: ${file}:3: YAML is indented with spaces, and this line has a tab\n`,
  });
});
