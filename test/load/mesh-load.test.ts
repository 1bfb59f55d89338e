import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { multiTurnWorkload, runLoad, sharedPrefixWorkload } from "../../src/load/index.js";
import { LocalMesh } from "../support/local-mesh.js";
import { MODEL } from "../support/stator-process.js";

const mesh = new LocalMesh();
let gateway: Awaited<ReturnType<LocalMesh["gateway"]>>;
let workerId: string;
/** A new seed gives prompts that no earlier test has left in the cache. */
let seed = 0;

beforeAll(async () => {
  gateway = await mesh.gateway({ modelAlias: `gpt-5=${MODEL}` });
  workerId = (await mesh.worker({ simSpeedup: 100 })).id;
});
afterAll(() => mesh.close());

describe.each(["http", "grpc"])("over %s", (scheme) => {
  const run = (workload, options = {}) => runLoad(workload, { urls: [`${scheme}://${gateway.address}`], ...options });
  const shape = { requests: 8, groups: 2, prefixLength: 64, suffixLength: 16, outputLength: 5 };

  test("the report says so when the model is named by an alias", async () => {
    const report = await run(sharedPrefixWorkload({ ...shape, seed: ++seed }), { model: "gpt-5" });
    expect(report).toMatchObject({ simulated: true, requests: { succeeded: 8 } });
  });

  test("the counts are the mesh's own, and the report says that it is simulated", async () => {
    const report = await run(sharedPrefixWorkload({ ...shape, seed: ++seed }), { concurrency: 1 });
    expect(report).toMatchObject({
      simulated: true,
      targets: [{ model: MODEL, engines: ["sim"] }],
      requests: { succeeded: 8, failed: 0, estimated: 0, short: 0 },
      tokens: { prompt: 8 * 80, cached: 6 * 64, output: 8 * 5 },
      workers: [{ id: workerId, requests: 8, cacheHitRate: 0.6 }],
    });
  });

  test("a word of text is one token", async () => {
    const report = await run(sharedPrefixWorkload({ requests: 1, prefixLength: 2000, prompt: "text", seed: ++seed }));
    expect(report.tokens.prompt / 2032).toBeCloseTo(1, 2);
  });

  test("a conversation finds its earlier turns in the cache", async () => {
    const samples = [];
    const chats = multiTurnWorkload({ conversations: 1, turns: 3, prefixLength: 0, outputLength: 4, seed: ++seed });
    await run(chats, { onSample: (sample) => samples.push(sample) });
    expect(samples[2].cachedTokens).toBeGreaterThan(samples[1].promptTokens - 16);
  });

  test("a refusal is counted with the mesh's reason", async () => {
    const { errors } = await run(sharedPrefixWorkload({ requests: 2, prefixLength: 9000 }));
    const kind = scheme === "http" ? "HTTP 400" : "gRPC InvalidArgument";
    expect(errors).toEqual([{ kind, count: 2, example: expect.stringContaining("9032 tokens") }]);
  });

  test("two workloads at once are reported apart", async () => {
    const reports = await Promise.all([
      run(sharedPrefixWorkload({ ...shape, seed: ++seed }), { rate: 500 }),
      run(sharedPrefixWorkload({ ...shape, seed: ++seed, requests: 3, outputLength: 7 })),
    ]);
    expect(reports.map(({ tokens }) => tokens.output)).toEqual([40, 21]);
  });
});

test("on a mesh port, a conversation in token ids finds the real answer in the cache", async () => {
  const lengths = { prefixLength: 0, suffixLength: 16, outputLength: 33 };
  const chats = multiTurnWorkload({ conversations: 1, turns: 2, prompt: "tokens", ...lengths });
  const report = await runLoad(chats, { urls: [`grpc://${gateway.service.address}`] });
  expect(report.tokens).toEqual({ prompt: 16 + 65, cached: 48, output: 66 });
});
