import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { toJsonString } from "@bufbuild/protobuf";
import { afterAll, test } from "vitest";
import { ModelCardSchema } from "../../src/gen/stator/v1/model_card_pb.js";
import { killAll, readyWorkers, runStator, StatorProcess, spawnGateway } from "../support/stator-process.js";
import { failuresOf, rulesWith } from "./support/conformance.js";
import { FaultyWorker } from "./support/faulty-worker.js";

afterAll(killAll);

test.concurrent("the example worker passes, by its card or by probing", async ({ expect }) => {
  const gateway = await spawnGateway();
  new StatorProcess([gateway.meshAddress], { command: [process.execPath, "examples/custom-worker.mjs"] });
  await expect.poll(() => readyWorkers(gateway)).toHaveLength(1);
  const [{ address }] = await readyWorkers(gateway);
  const [listed, probed, unlisted] = await Promise.all([
    runStator(["conformance", address, "--join", gateway.meshAddress, "--json"]),
    runStator(["conformance", address, "--json"]),
    runStator(["conformance", gateway.address, "--join", gateway.meshAddress]),
  ]);
  for (const { code, stdout } of [listed, probed]) {
    const report = JSON.parse(stdout);
    expect([failuresOf(report), code, report.input]).toEqual([[], 0, "text"]);
    expect(rulesWith("pass", report)).toEqual(expect.arrayContaining(["answer", "half-close", "large-messages"]));
    expect(rulesWith("pass", report).includes("card")).toBe(stdout === listed.stdout);
  }
  expect([unlisted.code, unlisted.output]).toEqual([1, expect.stringContaining(`the addresses are ${address}`)]);
});

test.concurrent("a failure shows what was expected and what came, and exits 1", async ({ expect }) => {
  const worker = await new FaultyWorker("runs past its context").listen();
  const folder = await mkdtemp(join(tmpdir(), "stator-card-"));
  await writeFile(join(folder, "card.json"), toJsonString(ModelCardSchema, worker.card));
  const { code, stdout } = await runStator(["conformance", worker.address, "--card", join(folder, "card.json")]);
  worker.close();
  await rm(folder, { recursive: true });
  expect(stdout).toMatch(/^FAIL {2}context-end +expected 2 tokens and the finish LENGTH.*\n +got 8 tokens /m);
  expect([code, stdout]).toEqual([1, expect.stringMatching(/^\d+ passed, 1 failed, 5 skipped/m)]);
});

test.concurrent("a port that accepts and says nothing fails, and the command ends", async ({ expect }) => {
  const server = createServer((socket) => socket.on("error", () => {}).resume()).listen(0, "127.0.0.1");
  await once(server, "listening");
  const { code, stdout } = await runStator([
    "conformance",
    `127.0.0.1:${server.address().port}`,
    "--timeout=0.3",
    "--json",
  ]);
  server.close();
  const report = JSON.parse(stdout);
  expect([code, rulesWith("pass", report)]).toEqual([1, []]);
  expect(rulesWith("fail", report)).toEqual(["health", "tokenizer", "answer", "keepalive"]);
});

test.concurrent("a bad address or card is refused by name", async ({ expect }) => {
  const address = await runStator(["conformance", "nowhere"]);
  expect([address.code, address.output]).toEqual([1, expect.stringContaining('must be HOST:PORT, got "nowhere"')]);
  const worker = await new FaultyWorker().listen();
  const card = await runStator(["conformance", worker.address, "--card", "package.json"]);
  worker.close();
  expect([card.code, card.output]).toEqual([
    1,
    expect.stringContaining("--card must be a file that holds a ModelCard"),
  ]);
});
