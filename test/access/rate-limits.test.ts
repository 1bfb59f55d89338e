import fc from "fast-check";
import { beforeAll, expect, test, vi } from "vitest";
import { TokenBucket } from "../../src/access/token-bucket.js";
import { Code } from "../../src/index.js";
import { accessRig, complete, openStream, soon } from "./support.js";

const { local, log, keysFile } = accessRig();
const OWN_LIMITS = {
  choices: {},
  stream: {},
  patient: { "rate-limit": 30 },
  free: { "rate-limit": 0 },
  narrow: { "rate-limit": 0, "max-open-requests": 2 },
};
const KEYS = Object.entries(OWN_LIMITS).map(([name, limits]) => ({ name, key: `sk-${name}`, ...limits }));
let gateway: Awaited<ReturnType<typeof local.gateway>>;
const statusOf = async (key, fields = {}) => (await complete(gateway, key, fields)).status;

/** The buckets' time, in milliseconds. It moves only when a test moves it. */
let clock = 0;
beforeAll(() => {
  const { take } = TokenBucket.prototype;
  const spy = vi.spyOn(TokenBucket.prototype, "take").mockImplementation(function (count, perMinute, now = clock) {
    return take.call(this, count, perMinute, now);
  });
  return () => spy.mockRestore();
});

beforeAll(async () => {
  await local.worker();
  gateway = await local.gateway({ apiKeysFile: keysFile("keys.json", KEYS), rateLimit: 4 });
});

test("a bucket's wait is the least that is enough, and it never gives more than its rate", () => {
  const steps = fc.array(fc.tuple(fc.nat(20_000), fc.integer({ min: 1, max: 10 })));
  fc.assert(
    fc.property(fc.integer({ min: 10, max: 100 }), steps, (limit, asked) => {
      const bucket = new TokenBucket();
      let now = 0;
      let taken = 0;
      for (const [gap, count] of asked) {
        now += gap >> 4;
        const wait = bucket.take(count, limit, now);
        now += wait;
        if (wait > 0) expect([bucket.take(count, limit, now - 1), bucket.take(count, limit, now)]).toEqual([1, 0]);
        taken += count;
        expect(taken * 60_000).toBeLessThanOrEqual(limit * (60_000 + now));
      }
    }),
  );
});

test("every choice counts, a refusal costs nothing, and other keys go on", async () => {
  expect(await statusOf("sk-choices", { n: 3 })).toBe(200);
  const refused = await complete(gateway, "sk-choices", { prompt: ["a", "b"] });
  expect([refused.status, (await refused.json()).error.code]).toEqual([429, "rate_limit_exceeded"]);
  expect([await statusOf("sk-choices"), await statusOf("sk-choices")]).toEqual([200, 429]);
  expect(gateway.service.requests.rejections.rate_limit).toBe(2);
  expect(await statusOf("sk-free", { n: 20 })).toBe(200);
  expect(log.join("\n")).toContain('"keyName":"choices"');
  expect(log.join("\n")).not.toContain("sk-");
});

test("a request that could never fit is bad input", async () => {
  const response = await complete(gateway, "sk-choices", { n: 5 });
  expect([response.status, (await response.json()).error.message]).toEqual([
    400,
    "n times the prompts must be at most this API key's limit of 4 requests a minute, got 5",
  ]);
});

test("Retry-After is long enough for all the choices", async () => {
  expect(await statusOf("sk-patient", { n: 30, max_tokens: 1 })).toBe(200);
  const refused = await complete(gateway, "sk-patient", { n: 2 });
  expect(refused.headers.get("retry-after")).toBe("4");
  clock += 3999;
  expect(await statusOf("sk-patient", { n: 2 })).toBe(429);
  clock += 1;
  expect(await statusOf("sk-patient", { n: 2 })).toBe(200);
});

test("every start on a stream counts against the same limit as HTTP, which a reload does not reset", async () => {
  expect(await statusOf("sk-stream")).toBe(200);
  const stream = openStream(gateway, "sk-stream");
  const codes = [];
  for (let count = 0; count < 5; count++) stream.start();
  while (codes.length < 5) codes.push((await stream.next()).error?.code ?? 0);
  stream.close();
  expect(codes.sort()).toEqual([0, 0, 0, Code.ResourceExhausted, Code.ResourceExhausted]);
  keysFile("keys.json", KEYS.toReversed());
  await soon(() => expect(log.join("\n")).toContain("reloaded"));
  expect(await statusOf("sk-stream", { n: 3 })).toBe(429);
});

test("open requests are bounded, and a place is freed however a request ends", async () => {
  const leaving = new AbortController();
  await complete(gateway, "sk-narrow", { max_tokens: 8000, ignore_eos: true, stream: true }, leaving.signal);
  expect(await statusOf("sk-narrow", { n: 2 })).toBe(429);
  expect(await statusOf("sk-narrow", { temperature: -1 })).toBe(400);
  const stream = openStream(gateway, "sk-narrow");
  stream.start({ requestId: "long", maxTokens: 8000, ignoreEos: true });
  stream.start({ requestId: "extra" });
  expect(await stream.next()).toMatchObject({ requestId: "extra", error: { code: Code.ResourceExhausted } });
  expect(await statusOf("sk-narrow")).toBe(429);
  stream.cancel("long");
  await stream.next();
  stream.close();
  leaving.abort();
  await soon(async () => expect(await statusOf("sk-narrow", { n: 2 })).toBe(200));
  await soon(() => expect(gateway.service.requests.size).toBe(0));
});
