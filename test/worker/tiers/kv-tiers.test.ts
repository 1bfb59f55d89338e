import { mkdtempSync, readdirSync, rmSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { DiskStore } from "../../../src/worker/tiers/disk-store.js";
import { LocalMesh } from "../../support/local-mesh.js";
import { postJson } from "../../support/requests.js";

let [mesh, folder] = [];
beforeEach(() => {
  [mesh, folder] = [new LocalMesh(), mkdtempSync(join(tmpdir(), "stator-tiers-"))];
});
afterEach(async () => {
  vi.restoreAllMocks();
  await mesh.close();
  rmSync(folder, { recursive: true });
});

const promptOf = (first: number) => Array.from({ length: 100 }, (_, index) => first + index);
const files = () =>
  readdirSync(folder, { recursive: true })
    .map((name) => join(folder, name))
    .filter((path) => statSync(path).isFile());
/** Its cache has room for one prompt and its answer. A simulated answer changes with any wrong block. */
const worker = (flags = {}) =>
  mesh.worker({ kvDisk: folder, kvCacheTokens: 144, simSpeedup: 100, prefixPull: "always", ...flags });
const written = (own) => expect.poll(() => own.stats().unwrittenPrefixes).toBe(0);

async function ask({ url }, prompt, fields = {}) {
  const body = { prompt, max_tokens: 20, temperature: 0, ignore_eos: true, ...fields };
  const response = await postJson(`${url}/v1/completions`, body);
  const { choices, usage } = await response.json();
  return { text: choices[0].text, cached: usage.prompt_tokens_details.cached_tokens };
}

test.each([
  ["disk", {}],
  ["host memory", { kvDisk: undefined, kvHostMemory: 4096 }],
])("an evicted prompt comes back from %s, to its own salt alone", async (_, flags) => {
  const [own, gateway] = [await worker(flags), await mesh.gateway()];
  const { text } = await ask(gateway, promptOf(1000));
  await written(own);
  await ask(gateway, promptOf(2000));
  expect(await ask(gateway, promptOf(1000), { cache_salt: "other" })).toEqual({ text, cached: 0 });
  await written(own);
  expect(await ask(gateway, promptOf(1000))).toEqual({ text, cached: 96 });
  await written(own);
  await expect.poll(own.stats).toMatchObject({ restoredBlocks: 6, tierFailures: 0, usedBlocks: 0 });
});

test("with real weights, a chat's next turn outlives its worker, and is the same as on a worker that never left", async () => {
  const real = { engine: "onnx", precision: "f32", kvCacheTokens: 1024 };
  const [first, gateway] = [await worker(real), await mesh.gateway()];
  const opening = "The lighthouse keeper wrote in her diary every night, about the weather and the ships. ".repeat(3);
  const { text } = await ask(gateway, opening);
  const next = `${opening}${text} And then`;
  const undisturbed = await ask(gateway, next, { max_tokens: 6 });
  await first.drain();
  await first.stopped;
  const second = await worker(real);
  const restored = await ask(gateway, next, { max_tokens: 6 });
  expect([restored.text, restored.cached >= undisturbed.cached, undisturbed.cached]).toEqual([
    undisturbed.text,
    true,
    64,
  ]);
  expect(second.stats().restoredBlocks).toBe(restored.cached / 16);
});

test("a gateway sends a prompt to the worker that has it on disk", async () => {
  const [first, gateway] = [await worker(), await mesh.gateway()];
  await ask(gateway, promptOf(1000));
  await first.drain();
  await first.stopped;
  for (const name of ["a", "b"]) await worker({ kvDisk: join(folder, name) });
  const holder = await worker();
  await worker({ kvDisk: undefined });
  const [{ ready }] = gateway.catalog.pools;
  const target = gateway.catalog.pools[0].targetOf(ready.find(({ id }) => id === holder.id));
  await expect.poll(() => target.cacheTokens).toBe(144);
  expect(await ask(gateway, promptOf(1000))).toMatchObject({ cached: 96 });
});

test("a torn file costs the blocks from it on, and is written again", async () => {
  const [own, gateway] = [await worker(), await mesh.gateway()];
  const { text } = await ask(gateway, promptOf(1000));
  await written(own);
  const [, , third] = files().sort((a, b) => statSync(b).mtimeMs - statSync(a).mtimeMs);
  truncateSync(third, 33);
  for (const cached of [32, 96]) {
    await ask(gateway, promptOf(2000 + 10 * cached));
    await ask(gateway, promptOf(4000 + 10 * cached));
    await written(own);
    expect(await ask(gateway, promptOf(1000))).toEqual({ text, cached });
    await written(own);
  }
});

test("a disk that is broken, full or hung costs only the computing", async () => {
  const [own, gateway] = [await worker({ prefixPull: "auto" }), await mesh.gateway()];
  const { text } = await ask(gateway, promptOf(1000));
  await written(own);
  const expectRecompute = async (other) => {
    await ask(gateway, promptOf(other));
    await ask(gateway, promptOf(other + 500));
    const { tierFailures } = own.stats();
    expect(await ask(gateway, promptOf(1000))).toEqual({ text, cached: 0 });
    await expect.poll(() => own.stats().tierFailures).toBeGreaterThan(tierFailures);
  };
  rmSync(join(folder, "stator-kv-v1"), { recursive: true });
  writeFileSync(join(folder, "stator-kv-v1"), "");
  vi.spyOn(DiskStore.prototype, "read").mockReturnValue(new Promise(() => {}));
  await expectRecompute(2000);
  vi.spyOn(DiskStore.prototype, "touch").mockResolvedValue();
  vi.spyOn(DiskStore.prototype, "has").mockReturnValue(false);
  vi.spyOn(DiskStore.prototype, "write").mockRejectedValue(new Error("ENOSPC"));
  await expectRecompute(3000);
  await expect.poll(own.stats).toMatchObject({ usedBlocks: 0, unwrittenPrefixes: 0 });
});

test("refuses a size in which no block fits, with the least that would do", async () => {
  await expect(worker({ kvDiskSize: 5000 })).rejects.toThrow(
    "--kv-disk-size must be at least 40960 bytes for this model, got 5000",
  );
});
