import { expect, onTestFinished, test, vi } from "vitest";
import { SimRunner } from "../../src/engine/sim/sim-runner.js";
import { connect } from "../../src/index.js";
import { ENDPOINT, LocalMesh } from "../support/local-mesh.js";
import { collect, tokenInput } from "../support/requests.js";

test("an engine's crash fails its requests, and is logged once with its stack", async () => {
  const logger = { debug() {}, info() {}, warn() {}, error: vi.fn() };
  const local = new LocalMesh(connect({ logger }));
  onTestFinished(() => local.close());
  const worker = await local.worker();
  const step = vi.spyOn(SimRunner.prototype, "step").mockRejectedValue(new Error("out of order"));
  onTestFinished(() => step.mockRestore());

  const client = local.mesh.client(ENDPOINT);
  await client.waitForInstances();
  const answer = collect(client.random({ input: tokenInput([1, 2]), maxTokens: 1 }));
  await expect(answer).rejects.toThrow("the engine failed: out of order");
  await worker.stopped;
  expect(logger.error.mock.calls.map(([{ stack }]) => stack)).toEqual([expect.stringContaining("engine-crash.test")]);
});
