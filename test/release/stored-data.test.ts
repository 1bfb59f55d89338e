import { createHash } from "node:crypto";
import { readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { afterEach, describe, expect, test } from "vitest";
import { scratchFolder } from "../common/support/scratch-folder.js";
import { postJson } from "../support/requests.js";
import { killAll, readyWorkers } from "../support/stator-process.js";
import { type Build, RELEASES, TODAY } from "./support/builds.js";

/** Format 1, with every field. */
const KEYS_FILE = `
version: 1
keys:
  - name: search
    sha256: ${createHash("sha256").update("sk-search").digest("hex")}
    rate-limit: 3
    max-open-requests: 64
    cache-group: search-team
  - name: prometheus
    key: sk-operator
    operator: true
`;

afterEach(killAll);

async function serve(build: Build, workerFlags: string[] = []) {
  const gateway = await build.gateway();
  await build.worker([`--join=${gateway.meshAddress}`, ...workerFlags]);
  await expect.poll(() => readyWorkers(gateway)).toHaveLength(1);
  return gateway;
}

/** What `up` would run, as each service's name with each word of its command. */
async function planOf(build: Build, file: string): Promise<string[]> {
  const rows = (await build.run(["up", "--file", file, "--dry-run"])).trim().split("\n");
  return rows.map((row) => row.split(/ +/)).flatMap(([service, ...words]) => words.map((word) => `${service} ${word}`));
}

/** When each file was last written. */
function writeTimesIn(folder: string) {
  const files = readdirSync(folder, { recursive: true });
  return Object.fromEntries(files.map((file) => [file, statSync(join(folder, file)).mtimeMs]));
}

describe.each(RELEASES)("today's build opens, from $name,", (release) => {
  const meshes = join(release.folder, "examples/meshes");

  test.each(readdirSync(meshes))("the mesh file %s, and plans the same processes", async (name) => {
    const [released, today] = await Promise.all([release, TODAY].map((build) => planOf(build, join(meshes, name))));
    expect(released).toBeKeptIn(today);
  });

  test("a keys file, whose keys keep their rights and limits", async () => {
    const file = join(scratchFolder(), "keys.yaml");
    writeFileSync(file, KEYS_FILE);
    for (const build of [release, TODAY]) {
      const { url } = await build.gateway([`--api-keys-file=${file}`]);
      const as = (key: string) => ({ headers: { authorization: `Bearer ${key}` } });
      const statuses = {};
      for (const key of ["sk-unknown", "sk-search", "sk-operator"]) {
        const responses = await Promise.all(["models", "mesh"].map((path) => fetch(`${url}/v1/${path}`, as(key))));
        statuses[key] = responses.map(({ status }) => status);
      }
      expect(statuses).toEqual({ "sk-unknown": [401, 401], "sk-search": [200, 403], "sk-operator": [200, 200] });
      const tooMany = await postJson(`${url}/v1/completions`, { prompt: "Hi", n: 4 }, as("sk-search"));
      expect((await tooMany.json()).error.message).toContain("limit of 3 requests a minute");
    }
  });

  test("its bench reports, and compares them as it did", async () => {
    const { url } = await serve(release);
    const folder = scratchFolder();
    const load = [`--url=${url}`, "--requests=2", "--prefix-length=16", "--suffix-length=4", "--output-length=4"];
    const reports = ["first.json", "second.json"].map((name) => join(folder, name));
    for (const report of reports) await release.run(["bench", ...load, `--save-json=${report}`]);
    expect(JSON.parse(readFileSync(reports[0], "utf8")).requests.succeeded).toBe(2);
    const compare = async (build: Build) => JSON.parse(await build.run(["bench", "--compare", "--json", ...reports]));
    expect(await compare(TODAY)).toMatchObject(await compare(release));
  });

  test.each(["f32", "q8"])("a model that it converted to %s, without converting it again", async (precision) => {
    const cache = scratchFolder();
    const use = async (build: Build) => {
      const gateway = await serve(build.with({ STATOR_CACHE: cache }), [`--precision=${precision}`]);
      const [{ fingerprint }] = await readyWorkers(gateway);
      const body = { prompt: "The capital of France is", max_tokens: 4, temperature: 0 };
      const { choices } = await (await postJson(`${gateway.url}/v1/completions`, body)).json();
      await killAll();
      return { fingerprint, text: choices[0].text, files: writeTimesIn(cache) };
    };
    const released = await use(release);
    expect(Object.keys(released.files)).toContainEqual(expect.stringContaining(released.fingerprint));
    // Today's build adds a checksum to the manifest, once, the prepacked weights beside its entry, and the mark
    // that it is in use. It writes nothing else.
    const today = await use(TODAY);
    const manifest = Object.keys(released.files).find((file) => file.endsWith("manifest.json"));
    const rewritten = { [manifest]: expect.any(Number), [dirname(manifest)]: expect.any(Number) };
    const prepacked = Object.keys(today.files).filter((file) => file.includes(`-${precision}-for-`));
    const marks = Object.keys(today.files).filter((file) => file.startsWith("models/in-use"));
    const added = Object.fromEntries(
      [...prepacked, ...marks, "models", "models/v3"].map((file) => [file, expect.any(Number)]),
    );
    expect(today).toEqual({ ...released, files: { ...released.files, ...rewritten, ...added } });
    expect(JSON.parse(readFileSync(join(cache, manifest), "utf8"))).toHaveProperty("checksum");
    expect(await use(release)).toEqual(today);
  });
});
