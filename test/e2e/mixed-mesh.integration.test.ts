import { afterAll, describe, expect, test } from "vitest";
import { GatewayClient } from "../../src/index.js";
import { lacksPythonWorker, spawnPythonWorker } from "../examples/support/python-worker.js";
import reference from "../fixtures/reference/greedy.json" with { type: "json" };
import { startLlamaServer } from "../support/llama-server.js";
import { lacks } from "../support/programs.js";
import { readAnswer } from "../support/requests.js";
import { killAll, readyWorkers, spawnGateway, spawnWorker } from "../support/stator-process.js";

afterAll(killAll);

describe.skipIf(lacks("llama-server") || lacksPythonWorker())("a mesh of three engines", () => {
  test("finishes on the last an answer that began on the first, and it is the one that transformers gives", async () => {
    const [gateway, llamaServer] = await Promise.all([spawnGateway(), startLlamaServer()]);
    const group = "--interchangeable=smol";
    const join = ["--join", gateway.meshAddress, group];
    const [llama, onnx, python] = await Promise.all([
      spawnWorker([...join, "--engine=llamacpp", "--engine-url", llamaServer.url]),
      spawnWorker([...join, "--precision=f32", "--kv-cache-tokens=1024"]),
      spawnPythonWorker(gateway.meshAddress, [group]),
    ]);
    await expect.poll(() => readyWorkers(gateway)).toHaveLength(3);
    const client = new GatewayClient([gateway.address]);
    const { messages, expected } = reference.cases[9];
    const input = { case: "chat" as const, value: { messages } };
    const start = { input, maxTokens: expected.length, ignoreEos: true, sampling: { temperature: 0 } };

    // The first two to serve it die after 4 tokens each. Any sooner, and the request would be blamed for it.
    const processes = { [llama.id]: llamaServer, [onnx.id]: onnx, [python.id]: python };
    let killed = 0;
    let next: { workerId: string; afterTokens: number };
    const answer = await readAnswer(client.generate({ ...start, workerId: llama.id }), ({ route }, count) => {
      if (route && killed++ < 2) next = { workerId: route.workerId, afterTokens: count + 3 };
      if (!next || count < next.afterTokens) return;
      void processes[next.workerId].kill();
      next = undefined;
    }).finally(() => client.close());

    expect(answer.workers.toSorted()).toEqual(Object.keys(processes).toSorted());
    expect(answer.tokens).toEqual(expected);
  });
});
