import { readFileSync } from "node:fs";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { Code } from "../../src/common/stator-error.js";
import { Health, HealthCheckResponse_ServingStatus as Status } from "../../src/gen/health/v1/health_pb.js";
import { GenerateService } from "../../src/gen/stator/v1/generate_pb.js";
import { GatewayClient } from "../../src/mesh/gateway-client.js";
import { GrpcChannel } from "../../src/rpc/grpc-channel.js";
import { chatInput, collect, readAnswer, tokenInput } from "../support/requests.js";
import { killAll, readyWorkers, runStator, spawnGateway, spawnWorker } from "../support/stator-process.js";
import { lacksPythonWorker, spawnPythonWorker } from "./support/python-worker.js";

const { cases } = JSON.parse(readFileSync(new URL("../fixtures/reference/greedy.json", import.meta.url), "utf8"));
const STORY = tokenInput([6403, 1980, 253, 655]);

async function* neverHalfCloses() {
  yield { command: { case: "cancel" as const, value: { requestId: "none" } } };
  await new Promise(() => {});
}

// One worker serves every test, in order, and the last one ends it.
describe.skipIf(lacksPythonWorker())("the Python worker", () => {
  let gateway;
  let worker;
  let heir;
  let viaGateway: GatewayClient;
  let direct: GatewayClient;
  const readyIds = async () => (await readyWorkers(gateway)).map(({ id }) => id);
  beforeAll(async () => {
    gateway = await spawnGateway();
    const group = "--interchangeable=smol";
    [worker, heir] = await Promise.all([
      spawnPythonWorker(gateway.meshAddress, [group, "--drain-timeout=4"]),
      spawnWorker([group, `--join=${gateway.meshAddress}`, "--engine=sim", "--sim-speedup=100"]),
    ]);
    viaGateway = new GatewayClient(gateway.address);
    direct = new GatewayClient(worker.address);
  });
  afterAll(async () => {
    viaGateway?.close();
    direct?.close();
    await killAll();
  });

  test("passes stator conformance", async () => {
    const { code, output, stdout } = await runStator(["conformance", worker.address, "--join", gateway.meshAddress]);
    expect(code, output).toBe(0);
    for (const rule of ["card", "health", "multiplexing", "cancel", "end-tokens", "seeded-continuation", "keepalive"])
      expect(stdout).toContain(`pass  ${rule}\n`);
  });

  test("answers a chat through a gateway, up to the end of the turn", async () => {
    await expect.poll(readyIds).toContain(worker.id);
    const start = {
      input: chatInput("What is the capital of France?"),
      sampling: { temperature: 0 },
      workerId: worker.id,
    };
    expect(await readAnswer(viaGateway.generate(start))).toMatchObject({
      text: "The capital of France is Paris.",
      workers: [worker.id],
    });
  });

  test("gives the reference's greedy tokens on a stream that also has bad requests", async () => {
    // The second prompt has 131 tokens, which the worker computes in two chunks.
    const { prompt, expected } = cases.find(({ prompt }) => prompt.length === 73);
    const chosen = [cases[0], { prompt: [...prompt, ...expected.slice(0, 58)], expected: expected.slice(58) }];
    const answers = chosen.map(({ prompt }) =>
      readAnswer(direct.generate({ input: tokenInput(prompt), maxTokens: 6, ignoreEos: true, sampling: { topK: 1 } })),
    );
    for (const [field, start] of [
      ["tokens.ids", { input: tokenInput([49152]) }],
      ["temperature", { input: STORY, sampling: { temperature: Number.NaN } }],
    ] as const) {
      await expect(readAnswer(direct.generate(start))).rejects.toMatchObject({ code: Code.InvalidArgument, field });
    }
    const tokens = (await Promise.all(answers)).map((answer) => answer.tokens);
    expect(tokens).toEqual(chosen.map(({ expected }) => expected.slice(0, 6)));
  });

  test("draws from only the likeliest token when a filter leaves no other", async () => {
    const draw = async (sampling) => {
      const start = { input: STORY, maxTokens: 2, sampling: { temperature: 2, seed: 1n, ...sampling } };
      return (await readAnswer(direct.generate(start))).tokens;
    };
    const greedy = await draw({ temperature: 0 });
    expect(await draw({})).not.toEqual(greedy);
    for (const filter of [{ topP: 0 }, { minP: 1 }]) expect(await draw(filter)).toEqual(greedy);
  });

  test("refuses a 33rd request, and drops the requests of a caller that has gone", async () => {
    const caller = new GatewayClient(worker.address);
    const ask = (client, maxTokens) => readAnswer(client.generate({ input: STORY, maxTokens, ignoreEos: true }));
    const answers = Array.from({ length: 33 }, () => ask(caller, 1000).catch((error) => error));
    expect(await Promise.race(answers)).toMatchObject({ code: Code.ResourceExhausted });
    caller.close();
    await expect.poll(async () => (await ask(direct, 1)).tokens).toHaveLength(1);
  });

  test("registers again when its gateway comes back", async () => {
    await gateway.kill();
    const portOf = (address: string) => address.split(":")[1];
    gateway = await spawnGateway([`--port=${portOf(gateway.address)}`, `--mesh-port=${portOf(gateway.meshAddress)}`]);
    await expect.poll(readyIds).toEqual(expect.arrayContaining([worker.id, heir.id]));
  });

  test("on SIGTERM finishes a short answer, and hands a long one to its interchange group", async () => {
    const channel = new GrpcChannel(worker.address, {});
    onTestFinished(() => channel.close());
    const statuses = [];
    const watching = (async () => {
      for await (const { status } of channel.client(Health).watch({})) statuses.push(status);
    })().catch(() => {});
    const idleStream = collect(channel.client(GenerateService).generate(neverHalfCloses()));
    const begun = new Set();
    const answer = (maxTokens: number) =>
      readAnswer(viaGateway.generate({ input: STORY, maxTokens, ignoreEos: true, workerId: worker.id }), () => {
        if (!begun.has(maxTokens) && begun.add(maxTokens).size === 2) void worker.kill("SIGTERM");
      });
    const answers = Promise.all([answer(4), answer(500)]);
    await expect.poll(readyIds).toEqual([heir.id]);
    const [short, long] = await answers;
    expect([short.workers, short.tokens.length]).toEqual([[worker.id], 4]);
    expect([long.workers, long.tokens.length]).toEqual([[worker.id, heir.id], 500]);
    expect((await worker.exited).code).toBe(0);
    expect(await idleStream).toEqual([]);
    await watching;
    expect(statuses).toEqual([Status.SERVING, Status.NOT_SERVING]);
    expect(worker.output).not.toContain("Traceback");
  });
});
