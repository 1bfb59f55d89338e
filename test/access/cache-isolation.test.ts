import { createHash } from "node:crypto";
import { beforeAll, expect, test } from "vitest";
import { MODEL } from "../support/stator-process.js";
import { accessRig, complete, openStream } from "./support.js";

const { local, keysFile } = accessRig();
const KEYS = [
  { name: "ann", key: "sk-ann" },
  { name: "bob", key: "sk-bob" },
  { name: "cat", key: "sk-cat", "cache-group": "team" },
  { name: "dan", key: "sk-dan", "cache-group": "team" },
];
const salts: string[] = [];
const gateways: Record<string, Awaited<ReturnType<typeof local.gateway>>> = {};

beforeAll(async () => {
  await local.worker({ simSpeedup: 100 });
  await local.custom(async function* ({ cacheSalt }) {
    salts.push(cacheSalt);
    yield { tokenIds: [100] };
  });
  const apiKeysFile = keysFile("keys.json", KEYS);
  gateways.first = await local.gateway({ apiKeysFile });
  gateways.second = await local.gateway({ apiKey: "sk-ann" });
  gateways.sharing = await local.gateway({ apiKeysFile, shareCache: true });
});

/** Four blocks and a token. */
const promptOf = (first) => Array.from({ length: 65 }, (_, index) => first + index);

async function cached(gateway, key, first, cache_salt?) {
  const response = await complete(gateways[gateway], key, { model: MODEL, prompt: promptOf(first), cache_salt });
  return (await response.json()).usage.prompt_tokens_details.cached_tokens;
}

async function saltOf(gateway, key, cache_salt?) {
  expect((await complete(gateways[gateway], key, { model: "custom", cache_salt })).status).toBe(200);
  return salts.at(-1);
}

test("a key has its own prefixes, on every gateway and protocol", async () => {
  expect(await cached("first", "sk-ann", 1000)).toBe(0);
  expect(await cached("second", "sk-ann", 1000)).toBe(64);
  expect(await cached("first", "sk-bob", 1000)).toBe(0);
  expect(await cached("first", "sk-ann", 1000, "a user of ann's")).toBe(0);
  for (const [key, expected] of [
    ["sk-ann", 64],
    ["sk-cat", 0],
  ]) {
    const stream = openStream(gateways.first, key);
    stream.start({ model: MODEL, input: { case: "tokens", value: { ids: promptOf(1000) } } });
    expect((await stream.next()).finish.usage.cachedTokens).toBe(expected);
    stream.close();
  }
});

test("a group shares among its keys alone, and --share-cache among the keys that have none", async () => {
  const counts = [];
  for (const key of ["sk-cat", "sk-dan", "sk-ann", "sk-bob"]) counts.push(await cached("sharing", key, 2000));
  expect(counts).toEqual([0, 64, 0, 64]);
  expect(await saltOf("sharing", "sk-ann")).toBe("");
});

test("knowing another's salt does not give its prefixes", async () => {
  await cached("first", "sk-cat", 3000);
  const known = await saltOf("first", "sk-cat");
  expect([await cached("first", "sk-bob", 3000, known), await cached("sharing", "sk-bob", 3000, known)]).toEqual([
    0, 0,
  ]);
});

test("a worker sees neither the key nor its digest, and a client's salt keeps its limit", async () => {
  const salt = await saltOf("first", "sk-ann", "x".repeat(256));
  expect(salt).toMatch(/^[\w-]{43}$/);
  expect(await saltOf("first", "sk-ann")).not.toBe(createHash("sha256").update("sk-ann").digest("base64url"));
  expect((await complete(gateways.first, "sk-ann", { model: MODEL, cache_salt: "x".repeat(257) })).status).toBe(400);
});
